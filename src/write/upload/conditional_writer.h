#pragma once

#include "disk_cache/disk_cache.h"
#include "metadata/folder_attributes.h"
#include "write/upload/part_uploader.h"

namespace feedline::writing {

struct PutRequest {
  std::string path;
  EntryKind kind = EntryKind::file;
  ContentSnapshot snapshot;
  SourceObject expected;  ///< What the source should have under the path.
  std::uint16_t mode = 0;
  Owner owner;
  WallTime modified;
  std::uint64_t write_id = 0;
  UploadHandle upload;
  bool was_sent = false;      ///< A request may have made the object already. The put updates it.
  bool is_hard_link = false;  ///< The base is another file's, and has to stay.
  bool is_exclusive = false;  ///< If the name is taken, nothing is stored.

  /// Is asked if someone else has just taken the name. If true, their object is replaced, with no conflict.
  std::function<bool()> may_replace_theirs = [] { return false; };

  /// Not empty if the rename of its folder has put the object in place, with this version.
  std::string moved_version;

  /// The put sets these to the checksums of the snapshot's blocks, as far as it has read them all.
  Checksums checksums;
};

/// How a put has ended, if someone else has changed the source.
enum class Conflict : std::uint8_t {
  none,
  stored_beside,   ///< Their version has the path, and ours went to a `.conflict-` path.
  stored_as_runs,  ///< The file's base is gone, so each run of written bytes became an object of its own.
  original_gone,   ///< The put was to move an object or set its attributes, and that version is gone.
  name_taken,      ///< The put was exclusive.
};

struct PutResult {
  Conflict conflict = Conflict::none;
  std::string path;  ///< For `stored_as_runs`, what comes before the runs' offsets. Empty if there were none.
  std::string version;

  /// If false, the object has the bytes that were written here, and may differ from the base elsewhere.
  bool is_verified = true;
};

/// The objects that make up a file or a link, or those that are left of an empty folder.
std::vector<Removal> objects_to_remove(const Change& removal, const SourceObject& expected);

/// Makes the requests for one attempt of a change. Each is conditional on the version that the source should
/// have. Thread-safe, and must be called without the state lock.
class ConditionalWriter {
 public:
  ConditionalWriter(SourceAccessPtr access, PartUploader& parts, Cancel cancel)
      : access_(std::move(access)),
        writer_(access_->source.writer()),
        parts_(parts),
        cancel_(std::move(cancel)) {}

  /// conflicts.cpp tells what happens when the condition fails.
  Result<PutResult> put(PutRequest& request);

  /// Returns false if someone else's version is there, which stays.
  Result<bool> remove(const std::string& path, const SourceObject& expected);
  Result<> remove_folder(const std::string& path);

  /// Tries several removals in a few requests. Returns whether each has succeeded.
  std::vector<bool> remove_many(const std::vector<std::vector<Removal>>& removals);

  /// Changes some lines of a folder's attributes object. No value deletes the line.
  Result<> put_attributes(const std::string& prefix,
                          const std::map<std::string, std::optional<EntryAttributes>>& lines);

 private:
  /// Each round gets past one failed condition, and those have only a few causes.
  static constexpr int kMaxRounds = 8;

  enum class Comparison : std::uint8_t { differs, same_where_known, same };

  Result<std::string> send(const Destination& to, PutRequest& request, BaseAccess base_access);
  Result<std::string> send_unchanged(Destination& to, const PutRequest& request);
  Result<std::string> send_bytes(Destination& to, PutRequest& request, BaseAccess base_access,
                                 bool& has_sent_all);
  Result<std::string> put_folder(const Destination& to);
  Result<> inherit(Destination& to, const ContentSnapshot& snapshot);
  Result<PutResult> put_written_runs(const PutRequest& request);

  /// The version is empty if nothing is there.
  Result<ObjectInfo> stat(const std::string& key);
  Result<Comparison> compare(const ObjectInfo& object, const ContentSnapshot& snapshot);

  const SourceAccessPtr access_;
  SourceWriter& writer_;
  PartUploader& parts_;
  const Cancel cancel_;
};

}  // namespace feedline::writing
