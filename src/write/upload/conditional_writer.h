// Carries out one change in the source, and deals with finding that the source is not as it was.
//
// That has three causes. We did it ourselves, and lost the answer or were killed: the bytes there are then
// ours. Someone deleted the object: ours takes its place. Or someone changed it: ours goes beside it.
// No byte is ever made up, so if ours builds on a version that is gone, only what was written here is stored.

#pragma once

#include "metadata/folder_attributes.h"
#include "write/upload/part_uploader.h"

namespace feedline::writing {

struct PutRequest {
  std::string path;
  EntryKind kind = EntryKind::file;
  ContentSnapshot plan;
  SourceObject stored;
  std::uint16_t mode = 0;
  WallTime modified;
  std::uint64_t attempt = 0;
  UploadHandle upload;
  bool was_sent = false;  ///< An earlier attempt may have made the object.
};

struct PutResult {
  enum class Fate : std::uint8_t {
    placed,
    diverted,  ///< Someone else's version has the name, and this one another.
    salvaged,  ///< Its base is gone, so each run of written bytes has become an object of its own.
    vanished,  ///< It was to be moved, and someone else has changed or deleted it.
  };

  Fate fate = Fate::placed;
  std::string path;  ///< Of salvaged runs, what comes before their offsets. Empty if there were none.
  std::string version;
  bool is_verified =
      true;  ///< Otherwise the object has what was written here, and may differ from the base elsewhere.
};

/// Thread-safe. It needs no lock, and takes none for long.
class ConditionalWriter {
 public:
  ConditionalWriter(std::shared_ptr<View> view, PartUploader& uploads, Cancel cancel)
      : view_(std::move(view)),
        writer_(view_->source().writer()),
        uploads_(uploads),
        cancel_(std::move(cancel)) {}

  Result<PutResult> put(PutRequest& request);

  /// Returns false if someone else's version is there, which stays.
  Result<bool> remove(const std::string& path, const SourceObject& stored);
  Result<> remove_folder(const std::string& path);

  /// Changes some lines of a folder's hidden object. No value deletes the line.
  Result<> put_attributes(const std::string& prefix,
                          const std::map<std::string, std::optional<EntryAttributes>>& lines);

 private:
  enum class Match : std::uint8_t { differs, same_where_known, same };

  Result<std::string> send(const Destination& to, PutRequest& request, BaseAccess access);
  Result<PutResult> salvage(const PutRequest& request);

  /// Its version is empty if nothing is there.
  Result<ObjectInfo> look_at(const std::string& key);
  Result<Match> compare(const ObjectInfo& object, const ContentSnapshot& snapshot);

  const std::shared_ptr<View> view_;
  SourceWriter& writer_;
  PartUploader& uploads_;
  const Cancel cancel_;
};

}  // namespace feedline::writing
