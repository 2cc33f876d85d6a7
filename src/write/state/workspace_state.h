// What a workspace knows beyond the source's listings. A path here is a key, with no suffix for its kind.
// Fields below a note "Not journaled" are found again, or done without, after a restart.

#pragma once

#include <climits>
#include <set>
#include <stop_token>

#include "inodes/inode_table.h"
#include "sources/source_writer.h"
#include "write/staging/file_content.h"
#include "write/state/failed_writes.h"

namespace feedline::writing {

struct Change;

/// An upload in parts.
struct PendingUpload {
  Destination to;  ///< Only its key and attempt.
  std::string id;

  // Not journaled.
  struct Sent {
    std::string tag;
    bool spoiled = false;  ///< Its bytes were written again.
  };
  std::shared_ptr<View> view;      ///< Has the credentials.
  std::map<unsigned, Sent> parts;  ///< By index, from when they are queued.
  unsigned jobs = 0;
  bool begun = false;
  std::optional<Error> failure;
  Instant next_abort;
  std::atomic<bool> dropped = false;  ///< Nobody is going to finish it.
  std::mutex beginning;               ///< Taken before the ledger's.
};

/// Drops the upload when it is destroyed.
struct AbandonUpload {
  std::shared_ptr<PendingUpload> kept;
  void operator()(PendingUpload* upload) const { upload->dropped = true; }
};
using UploadHandle = std::unique_ptr<PendingUpload, AbandonUpload>;

/// Why the uncommitted writes of a file must never be committed, whatever is written after them.
enum class CommitVeto : std::uint8_t {
  none,
  lock_lost,  ///< They were made under a cluster's lock, which another machine may hold by now.
  base_gone,  ///< They change an object that someone else has replaced, and of which there is no copy.
};

/// A file, a link or a folder that is being changed, or whose change no listing shows yet.
struct OverlayFile {
  std::uint64_t id = 0;
  EntryKind kind = EntryKind::file;
  std::string path;   ///< Empty for an orphan, which has lost its name.
  InodeId inode = 0;  ///< Never of a folder.
  FileContent content;
  std::uint64_t committed = 0;  ///< The generation of the last `close` or `fsync`.
  bool is_new = false;          ///< There has been none, and it has no base.
  bool stranded = false;        ///< Its last commit failed, and its writer was told.
  std::uint16_t mode = 0;
  WallTime modified;
  FailedWrites failed;
  CommitVeto veto = CommitVeto::none;
  std::vector<std::uint64_t> handles;  ///< Those that may write.
  std::vector<int> writers;            ///< The processes that have written since the last commit.
  int opener = 0;
  int opener_session = 0;
  bool closed_by_kill =
      false;                ///< Nobody has written since it was opened, and the last to close it was killed.
  bool is_partial = false;  ///< It was moved beside its name, since a writer was killed. It is still open.

  // Not journaled.
  std::vector<Change*> changes;  ///< They are sent in this order.
  UploadHandle upload;           ///< Of the parts that are written so far.
  StagingFile::SharedFd open_blob;
  bool arriving = false;  ///< Its base is on its way into the store.
  std::mutex writing;     ///< Orders writes and commits. Taken before the ledger's.

  [[nodiscard]] bool is_dirty() const {
    return !content.layers.empty() && content.layers.back().generation > committed;
  }

  [[nodiscard]] bool may_be_committed() const { return failed.ranges.empty() && veto == CommitVeto::none; }
};

/// What the source has under a name, as far as we know.
struct SourceObject {
  bool exists = false;
  EntryKind kind = EntryKind::file;
  std::string version;
};

/// A name for which the listing of its folder doesn't count.
struct OverlayEntry {
  std::string path;
  std::shared_ptr<OverlayFile> file;  ///< Null if it is deleted.
  SourceObject stored;
  WallTime published;           ///< When we last changed it in the source, if ever.
  bool has_attributes = false;  ///< The folder's hidden object may have a line for it.
  bool attributes_due = false;

  // Not journaled.
  std::vector<Change*> lane;  ///< They are sent in this order.
};

/// The names of one folder. It is not journaled itself.
struct OverlayFolder {
  std::map<std::pair<std::uint64_t, std::string>, OverlayEntry> names;  ///< In the order of a listing.
  std::size_t live = 0;                                                 ///< Those that are not deleted.
  std::set<std::uint64_t> serials;                                      ///< Of their changes.
  WallTime published;
  WallTime relisted;
};

enum class ChangeAction : std::uint8_t { put, remove, remove_folder, put_attributes };

enum class Ordering : std::uint8_t {
  free,     ///< It waits for no other name.
  follows,  ///< It waits for the earlier waves.
  leads,    ///< It does, and the later ones wait for it.
};

/// Something that is still to be done to the source.
struct Change {
  std::uint64_t serial = 0;
  ChangeAction action = ChangeAction::put;
  std::string path;
  std::shared_ptr<OverlayFile> file;  ///< What is put, or what has to be in its new place before the removal.
  std::uint64_t generation = 0;
  Ordering rank = Ordering::free;
  std::uint64_t shape = 0;
  std::uint64_t wave = 0;

  // Not journaled.
  UploadHandle upload;
  Instant due;
  unsigned waiters = 0;
  unsigned failures = 0;
  bool running = false;
  bool uncertain = false;   ///< It may have had its effect already.
  bool was_sent = false;    ///< The same, but a later refusal for lack of rights doesn't clear it.
  bool withheld = false;    ///< It is about to be given up.
  bool refused = false;     ///< It has failed, and not in an outage. It holds up only what depends on it.
  bool holds_wave = false;  ///< The later waves are waiting for it.
  std::uint64_t blocked_by = 0;                     ///< The serial of a refused change on which it depends.
  std::stop_source interruption{std::nostopstate};  ///< Ends the running attempt.
  std::shared_ptr<View> newer_view;  ///< Has other credentials, which are tried when the mount's are refused.
  bool uses_newer_view = false;
  bool given_up = false;
  std::optional<Error> failure;  ///< Of the last attempt.
  std::optional<Result<>> outcome;
};

struct WorkspaceState {
  std::int64_t session = 0;  ///< Tells the mount whose inodes and handles these are from any other.
  std::map<std::uint64_t, std::shared_ptr<OverlayFile>> files;
  std::map<std::string, OverlayFolder, std::less<>> folders;  ///< By prefix.
  std::map<std::uint64_t, std::shared_ptr<Change>> changes;
  std::map<std::uint64_t, std::shared_ptr<PendingUpload>> uploads;  ///< By attempt.
  std::vector<std::string> notices;                                 ///< What the user has yet to be told.

  OverlayFolder* find_folder(std::string_view prefix) {
    const auto folder = folders.find(prefix);
    return folder == folders.end() ? nullptr : &folder->second;
  }

  OverlayEntry* find_entry(std::string_view path) {
    OverlayFolder* folder = find_folder(parent_prefix(path));
    if (folder == nullptr) {
      return nullptr;
    }
    const auto name = folder->names.find(listing_key_of(path));
    return name == folder->names.end() ? nullptr : &name->second;
  }

  OverlayFolder& folder_of(std::string_view path) { return folders[std::string(parent_prefix(path))]; }

  /// Adds it if it is missing.
  OverlayEntry& entry_at(const std::string& path) {
    OverlayEntry& name = folder_of(path).names[listing_key_of(path)];
    name.path = path;
    return name;
  }

  void set_file(OverlayEntry& name, std::shared_ptr<OverlayFile> file) {
    folder_of(name.path).live += (file ? 1U : 0U);
    folder_of(name.path).live -= (name.file ? 1U : 0U);
    name.file = std::move(file);
  }

  void erase_entry(const std::string& path) {
    set_file(entry_at(path), nullptr);
    const auto folder = folders.find(parent_prefix(path));
    folder->second.names.erase(listing_key_of(path));
    if (folder->second.names.empty()) {
      folders.erase(folder);
    }
  }

  static std::pair<std::uint64_t, std::string> listing_key_of(std::string_view path) {
    const std::string_view name = path.substr(parent_prefix(path).size());
    return {Listing::position_of(name), std::string(name)};
  }
};

/// The key under which the source has something of this kind.
inline std::string key_for(std::string path, EntryKind kind) {
  return kind == EntryKind::folder ? path + '/' : path.append(kind == EntryKind::link ? kLinkSuffix : "");
}

/// The path of a sibling whose name is that of `path` with a suffix, and shortened to fit if need be.
inline std::string path_beside(const std::string& path, std::string_view suffix) {
  std::string name = path.substr(parent_prefix(path).size(), NAME_MAX - suffix.size() - kLinkSuffix.size());
  while (is_utf8(path) && !is_utf8(name)) {
    name.pop_back();
  }
  return std::string(parent_prefix(path)).append(name).append(suffix);
}

}  // namespace feedline::writing
