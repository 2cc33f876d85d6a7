// This folder is the write path of a mount. A Workspace makes a view writable: a request changes a local
// overlay and records that in a journal, and fibers upload the changes to the source in order. The files
// here carry out the requests. The subfolders, from the bottom: staging/ holds written bytes, state/ defines
// the data and its one lock, journal/ makes that durable, overlay/ owns names and files, order/ decides which
// change waits for which, and upload/ sends them.

#pragma once

#include "view/view.h"
#include "write/file_ops.h"
#include "write/member_requests.h"
#include "write/namespace_ops.h"
#include "write/overlay_gc.h"
#include "write/unsent_changes.h"
#include "write/upload/uploader.h"

namespace feedline::writing {

/// What has yet to reach the source.
struct Backlog {
  struct Failure {
    std::string path;
    std::string cause;
  };

  std::uint64_t files = 0;  ///< The files that are to be put or deleted.
  std::uint64_t bytes = 0;
  std::vector<Failure> failures;     ///< The first few.
  std::vector<std::string> waiting;  ///< The first few paths that wait behind those failures.
  std::vector<std::string> notices;  ///< Of conflicts, and of what was given up.
};

/// Wires the parts of the write path together. Thread-safe. One workspace at a time may use a folder.
class Workspace {
 public:
  /// Recovers what the folder holds. Inodes and handles carry over if `inodes` is the same table as last
  /// time.
  static Result<std::unique_ptr<Workspace>> open(std::shared_ptr<View> view,
                                                 std::shared_ptr<InodeTable> inodes,
                                                 WorkspaceOptions options);

  Workspace(Workspace&&) = delete;
  ~Workspace() { close(); }

  MergedTree& tree() { return tree_; }
  FileOps& file_ops() { return file_ops_; }
  NamespaceOps& namespace_ops() { return namespace_ops_; }
  SizeLimit* size_limit() { return size_limit_.get(); }  ///< Null if there is none.
  UnsentChanges& unsent() { return unsent_; }

  /// What `stat` says of an inode: `node`, with the size and attributes that the overlay has.
  Inode describe(InodeId inode, Inode node);

  /// Whether other members of a cluster may write to the same source.
  [[nodiscard]] bool is_shared() const { return peers_ != nullptr; }

  /// Has the other members send what they have closed there, so that the next lookup or listing shows it.
  /// Returns whether any member may have had something.
  Result<bool> recall(const Recall& recall, const Cancel& cancel);

  void watch_names(Overlay::NameWatcher watcher);

  enum class SyncMode : std::uint8_t { wait_out_outages, stop_at_outage };

  /// Waits until each file that was closed so far is in the source, or has failed. Returns what is left of
  /// those, and the notices, which are then cleared.
  Result<Backlog> sync(SyncMode mode, const Cancel& cancel);
  Backlog backlog();

  // These serve locks that hold across machines.

  /// Uploads what has been written to the inode, and the delayed changes: new folders and empty files.
  void upload_before_unlock(InodeId inode, const Cancel& cancel);

  /// Makes an inode show a version that someone else has written, unless it has changes of its own. Returns
  /// whether its bytes have changed.
  Result<bool> adopt_version(InodeId inode, const ObjectInfo& current);

  /// Whether the overlay has a file under this path, and the source has none yet.
  bool is_only_local(const std::string& path);

  /// Whether the overlay has a file, a link or a folder under this path.
  bool has_overlay_file(const std::string& path);

  /// The mount is gone. Uploads go on.
  void on_unmount();

  /// Whether the workspace's folder can be deleted, once the mount is gone.
  bool is_drained();

  /// Stops all threads, after which another workspace may use the folder.
  void close();
  [[nodiscard]] bool is_closed() const { return closed_; }

 private:
  Workspace(std::shared_ptr<View> view, std::shared_ptr<InodeTable> inodes, WorkspaceOptions options);

  Result<> recover();
  void start_threads();
  [[nodiscard]] Backlog backlog_until(std::uint64_t serial) const FL_REQUIRES(kStateLock);
  void expire_listings() FL_REQUIRES(kStateLock);

  const std::shared_ptr<View> view_;
  Cache& cache_ = view_->cache();
  const SourceAccessPtr access_ = source_access_of(view_);
  const std::shared_ptr<InodeTable> inodes_;
  const WorkspaceOptions options_;
  const std::unique_ptr<WorkspacePeers> peers_;  // Null outside a cluster.
  TenantAccount* const tenant_ = view_->fetcher().tenant();
  StateMutex mutex_;
  StagingArea staging_;
  WorkspaceState state_;  // Only the owners of its tables use it.
  StateJournal journal_;
  Overlay overlay_;
  OpenFiles open_files_;
  MergedTree tree_;
  UploadQueue queue_;
  PartUploader parts_;
  Backpressure backpressure_;
  const std::unique_ptr<SizeLimit> size_limit_;
  FileOps file_ops_;
  NamespaceOps namespace_ops_;
  UnsentChanges unsent_;
  MemberRequests member_requests_;
  std::optional<Uploader> uploader_;
  std::optional<OverlayGc> gc_;
  std::atomic<bool> closed_ = true;  // Also until the recovery has succeeded.
};

}  // namespace feedline::writing
