// The state of a workspace, with the lock, the journal and the inodes that go with it.
//
// Whoever changes the state notes rows, and saves them before letting go of the lock. Inodes follow after the
// save: a kill between the two leaves a request unanswered, which the kernel sends again.

#pragma once

#include <unordered_map>

#include "write/journal/journal.h"
#include "write/journal/journal_rows.h"

namespace feedline::writing {

using Lock = std::unique_lock<std::mutex>;

struct WorkspaceOptions {
  std::string folder;
  bool write_back = false;
  Duration wait_timeout = 5min;
  InodeId root = kRootInode;

  /// How long a change is held back, so that a short-lived file never reaches the source. By default only
  /// files that are closed with no write are held, and those are promised soon.
  Duration upload_delay = write_back ? Duration(2s) : Duration(200ms);
};

/// Tells the inodes and handles of one mount of a source from those of any other.
inline std::int64_t mount_id_of(const InodeTable& nodes, InodeId root) {
  return nodes.created().time_since_epoch().count() ^ static_cast<std::int64_t>(root - kRootInode);
}

/// Who asks.
struct RequestContext {
  std::uint64_t request_id = 0;  ///< Stays the same when it is repeated. That of an open names the handle.
  int process = 0;
  int session = 0;      ///< That of the process. It is set only where locks hold across a cluster.
  bool resent = false;  ///< An earlier worker may have done it already.
  Cancel cancel = never_cancel;
};

/// As the ledger's first base, it outlives the blobs in the state.
struct Disk {
  Disk(const std::string& folder, Cache& cache);

  StagingArea staging;
  Journal journal;
};

/// All of it is guarded by `mutex`, unless it says otherwise.
class Overlay : public Disk, public WorkspaceState {
 public:
  Overlay(View& source_view, InodeTable& node_table, WorkspaceOptions given);

  /// Reads the journal. What an earlier mount had open, it takes as never closed.
  Result<> recover();

  /// The mount is gone, with all its handles and inodes.
  void end_session();

  /// If it fails, the rows go with the next.
  Result<> save();

  /// Keeps a write in the journal itself.
  Result<> save_write(OverlayFile& file, WriteLayer& layer, std::uint64_t offset, std::string_view bytes);

  /// Takes the lock itself.
  void collect_garbage();

  std::shared_ptr<OverlayFile> file_of(InodeId inode) const;
  std::shared_ptr<OverlayFile> add_file(EntryKind kind, std::uint16_t mode);

  /// Makes a name, and a file for it, of what the listing shows.
  std::shared_ptr<OverlayFile> take_up(const std::string& path, const ListingEntry& entry, InodeId inode);
  OverlayEntry& claim(const std::string& path, const std::optional<ListingEntry>& listed);

  /// The file that the name had becomes an orphan, unless it has moved. Null deletes the name.
  void place(OverlayEntry& name, const std::shared_ptr<OverlayFile>& file);
  void bind(const std::shared_ptr<OverlayFile>& file, InodeId inode);

  /// Makes the file's inode agree with it.
  void align(const OverlayFile& file);

  /// Drops an orphan that nobody can reach any more.
  void collect(const std::shared_ptr<OverlayFile>& file);

  /// Lets the listing speak for the name, if it is idle and the listing was made after its last change.
  bool settle(OverlayEntry& name, WallTime listed);

  /// The same for all names of a folder. Returns how many are idle and wait for a newer listing.
  std::size_t settle_folder(const std::string& prefix, WallTime listed);

  /// Undoes a name's latest state, which is never going to reach the source.
  void withdraw(OverlayEntry& name);

  /// Undoes the writes since the last commit.
  void discard_draft(const std::shared_ptr<OverlayFile>& file);

  /// The file's last commit is never going to reach the source. It is withdrawn once nobody has it open.
  void strand(const std::shared_ptr<OverlayFile>& file);

  void tell_user(std::string notice);

  /// Tells the kernel that what it knows of a name is wrong.
  void expire_name(const std::string& path);

  [[nodiscard]] static bool is_idle(const OverlayEntry& name);
  [[nodiscard]] static ListingEntry entry_of(const OverlayFile& file);

  [[nodiscard]] std::string path_of(const Inode& node) const {
    return view.root() + node.folder + node.entry.name;
  }
  InodeId node_at(std::string_view path) const {
    return nodes.at_path(options.root, path.substr(view.root().size()));
  }

  View& view;         ///< Needs no lock.
  InodeTable& nodes;  ///< Needs no lock.
  const WorkspaceOptions options;

  std::mutex mutex;
  std::condition_variable work;      ///< A change may be able to start.
  std::condition_variable progress;  ///< One has ended, or a file has.
  JournalRows rows;
  std::set<std::shared_ptr<OverlayFile>> orphans;
  std::uint64_t settlements = 0;  ///< Counts the names that went back to their listings.
  std::function<void(InodeId parent, const std::string& name)> on_name_changed;

 private:
  void forget_name(OverlayEntry& name);
  void drop_file(const std::shared_ptr<OverlayFile>& file);

  std::unordered_map<InodeId, std::shared_ptr<OverlayFile>> by_inode_;
};

}  // namespace feedline::writing
