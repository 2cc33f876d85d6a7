// This folder defines the data that a workspace holds beyond the source's listings, and the lock that guards
// it. Each table has one owner, which alone changes it and records the change in the journal. All other code
// gets the data as const. A path here is a key, without the suffix that marks a folder or a link. Fields
// below "Not journaled" are rebuilt, or not needed, after a restart.

#pragma once

#include <climits>
#include <set>

#include "write/state/change.h"

namespace feedline::writing {

struct WorkspaceOptions {
  std::string folder;
  bool write_back = false;
  Duration wait_timeout = 5min;  ///< How long a writer waits for uploads to make room.
  InodeId root = kRootInode;
  std::string size_limit_file;  ///< If not empty, for a SizeLimit.

  /// How long an upload is delayed, so that a short-lived file never reaches the source. Without write-back
  /// only files that are closed with no write are delayed, and those are promised soon.
  Duration upload_delay = write_back ? Duration(2s) : Duration(200ms);
};

/// What the source has under a path, as far as this workspace knows.
struct SourceObject {
  bool exists = false;
  EntryKind kind = EntryKind::file;
  std::string version;
};

/// A local change that hides what the source lists under this path.
struct OverlayEntry {
  std::string path;
  FilePtr file;  ///< Null if the path is deleted.
  SourceObject in_source;
  WallTime uploaded_at;         ///< When this workspace last changed the path in the source, if ever.
  bool has_attributes = false;  ///< The folder's attributes object may have a line for this path.
  bool attributes_due = false;  ///< That line has to be rewritten.

  // Not journaled.
  std::vector<const Change*> changes;  ///< The path's unsent changes, in upload order.

  /// Whether the source has everything, so that a newer listing can replace the entry.
  [[nodiscard]] bool is_idle() const {
    return changes.empty() && !attributes_due && (!file || file->is_settled());
  }
};

/// Whether the uncommitted writes of the entry's file would destroy something that the path has had.
inline bool replaces_earlier_bytes(const OverlayEntry& entry) {
  if (!entry.file->is_new()) {
    return entry.file->alters_committed_bytes();
  }
  // The file may have been renamed over another while it was being written.
  return entry.changes.empty() ? entry.in_source.exists : entry.changes.back()->is_put();
}

/// The last component of a path.
inline std::string name_of_path(std::string_view path) {
  return std::string(path.substr(parent_prefix(path).size()));
}

/// The overlay entries of one folder. The folder itself is not journaled.
struct OverlayFolder {
  std::map<std::pair<std::uint64_t, std::string>, OverlayEntry> entries;  ///< In the order of a listing.
  std::size_t live_entries = 0;                                           ///< The entries that have a file.
  std::set<std::uint64_t> change_serials;                                 ///< Of the entries' changes.
  WallTime uploaded_at;
  WallTime relisted_at;
};

/// The tables that Overlay owns.
struct OverlayState {
  std::int64_t mount_id = 0;  ///< The mount to which the inodes and handles belong.
  std::map<std::uint64_t, std::shared_ptr<OverlayFile>> files;
  std::map<std::string, OverlayFolder, std::less<>> folders;  ///< By prefix.

  OverlayFolder& folder_of(std::string_view path) { return folders[std::string(parent_prefix(path))]; }

  /// Adds the entry if it is missing.
  OverlayEntry& entry_at(const std::string& path) {
    OverlayEntry& entry = folder_of(path).entries[listing_key_of(path)];
    entry.path = path;
    return entry;
  }

  void set_file(OverlayEntry& entry, FilePtr file) {
    folder_of(entry.path).live_entries += (file ? 1U : 0U);
    folder_of(entry.path).live_entries -= (entry.file ? 1U : 0U);
    entry.file = std::move(file);
  }

  void erase_entry(const std::string& path) {
    set_file(entry_at(path), nullptr);
    const auto folder = folders.find(parent_prefix(path));
    folder->second.entries.erase(listing_key_of(path));
    if (folder->second.entries.empty()) {
      folders.erase(folder);
    }
  }

  static std::pair<std::uint64_t, std::string> listing_key_of(std::string_view path) {
    std::string name = name_of_path(path);
    return {Listing::position_of(name), std::move(name)};
  }
};

using ChangeTable = std::map<std::uint64_t, ChangePtr>;                       ///< By serial.
using UploadTable = std::map<std::uint64_t, std::shared_ptr<PendingUpload>>;  ///< By write ID.

/// All that the journal stores.
struct WorkspaceState : OverlayState {
  ChangeTable changes;               ///< UploadQueue owns it.
  UploadTable uploads;               ///< PartUploader owns it.
  std::vector<std::string> notices;  ///< StateJournal owns it.
};

/// The key under which the source has something of this kind.
inline std::string key_for(std::string path, EntryKind kind) {
  return kind == EntryKind::folder ? path + '/' : path.append(kind == EntryKind::link ? kLinkSuffix : "");
}

/// The path of a sibling whose name is that of `path` with a suffix, shortened to fit if need be.
inline std::string path_beside(const std::string& path, std::string_view suffix) {
  std::string name = path.substr(parent_prefix(path).size(), NAME_MAX - suffix.size() - kLinkSuffix.size());
  while (is_utf8(path) && !is_utf8(name)) {
    name.pop_back();
  }
  return std::string(parent_prefix(path)).append(name).append(suffix);
}

}  // namespace feedline::writing
