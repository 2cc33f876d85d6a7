// A view that can be written. docs/architecture.md tells how its parts work together.

#pragma once

#include "write/overlay_gc.h"
#include "write/rename_ops.h"
#include "write/unsent_changes.h"
#include "write/upload/uploader.h"

namespace feedline::writing {

/// What has yet to reach the source.
struct Backlog {
  struct Failure {
    std::string path;
    std::string cause;
  };

  std::uint64_t files = 0;  ///< Those that are to be put or deleted.
  std::uint64_t bytes = 0;
  std::vector<Failure> failures;     ///< The first few.
  std::vector<std::string> waiting;  ///< The first few paths that are held up by those.
  std::vector<std::string> notices;  ///< Of conflicts, and of what was given up.
};

/// Thread-safe. One workspace at a time may use a folder.
class Workspace {
 public:
  /// Goes on with what the folder holds. Inodes and handles carry over if `nodes` are those of the last time.
  static Result<std::unique_ptr<Workspace>> open(std::shared_ptr<View> view,
                                                 std::shared_ptr<InodeTable> nodes, WorkspaceOptions options);

  Workspace(Workspace&&) = delete;
  ~Workspace() { close(); }

  MergedTree& tree() { return tree_; }
  FileOps& file_ops() { return drafts_; }
  NamespaceOps& namespace_ops() { return edits_; }
  RenameOps& rename_ops() { return renames_; }
  UnsentChanges& unsent() { return unsent_; }

  /// What `stat` says. Its name is that of the node.
  Inode describe(InodeId inode, Inode node);

  /// How much can be written before any of it has to be sent.
  std::uint64_t free_bytes();

  /// Is told of a name that has changed without the kernel's doing. It must not wait.
  void watch_names(std::function<void(InodeId parent, const std::string& name)> watcher);

  enum class SyncMode : std::uint8_t { wait_out_outages, stop_at_outage };

  /// Waits until what was closed so far is in the source, or has failed. Returns what is left of that, and
  /// the notices, which then count as told.
  Result<Backlog> sync(SyncMode persistence, const Cancel& cancel);
  Backlog backlog();

  // These serve locks that hold across machines.

  /// Sends what has been written to the inode, and what was held back: new folders and empty files.
  void upload_before_unlock(InodeId inode, const Cancel& cancel);

  /// Makes an inode show a version that someone else has written, unless it has changes of its own. Returns
  /// whether its bytes have changed.
  Result<bool> adopt_version(InodeId inode, const ObjectInfo& current);

  /// Whether a file has this name here, and the source has none yet.
  bool is_only_local(const std::string& path);

  /// Whether a file, a link or a folder has this name here, and not just in a listing.
  bool has_overlay_file(const std::string& path);

  /// The mount is gone. Sending goes on.
  void on_unmount();

  /// Whether its folder holds nothing that anyone needs, once the mount is gone.
  bool is_drained();

  /// Stops all work and lets go of the folder.
  void close();
  [[nodiscard]] bool is_closed() const { return closed_; }

 private:
  explicit Workspace(std::shared_ptr<View> view, std::shared_ptr<InodeTable> nodes,
                     std::unique_ptr<Overlay> ledger);

  // These need the ledger's lock.
  [[nodiscard]] Backlog backlog_until(std::uint64_t serial) const;
  void expire_listings();

  const std::shared_ptr<View> view_;
  const std::shared_ptr<InodeTable> nodes_;
  const std::unique_ptr<Overlay> ledger_;
  UploadQueue order_;
  PartUploader uploads_;
  MergedTree tree_;
  FileOps drafts_;
  NamespaceOps edits_;
  RenameOps renames_;
  UnsentChanges unsent_;
  Uploader publisher_;
  std::optional<OverlayGc> housekeeper_;
  std::atomic<bool> closed_ = false;
};

}  // namespace feedline::writing
