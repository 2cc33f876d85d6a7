// The daemon's workspaces. Each holds the unsent writes of one writable mount, in a folder beneath the
// cache's `unsent`.
//
// A workspace outlives its mount, and the daemon, until all of it is uploaded. So its folder has a file
// `label` that names the destination and the credentials. A later mount of the same folder of the source
// takes the workspace over. While a mount with other credentials shows that folder, its credentials are tried
// if the label's are refused.

#pragma once

#include "base/mutex.h"
#include "control/control_messages.h"
#include "write/workspace.h"

namespace feedline {

/// Thread-safe.
class Workspaces {
 public:
  using OpenView = std::function<Result<std::shared_ptr<View>>(const Mount& mount)>;
  using Identify = std::function<Result<SourceIdentity>(const Target& source)>;

  Workspaces(const Settings& settings, OpenView open_view)
      : folder_(settings.cache_dir + "/unsent"),
        retry_timeout_(settings.patience),
        open_view_(std::move(open_view)) {}

  Result<std::shared_ptr<writing::Workspace>> open(const Mount& mount, std::shared_ptr<View> view,
                                                   std::shared_ptr<InodeTable> inodes, InodeId root);

  /// Call it when the workspace's mount has ended.
  void detach(const std::shared_ptr<writing::Workspace>& workspace);

  /// Opens the workspaces on disk that no mount has opened, so that their uploads continue.
  void resume();

  /// Deletes the workspaces that have no mount and nothing left to upload.
  void reap();

  /// Waits for the target's uploads. `origin` is the target's origin, or empty for all sources.
  Result<Done> sync(const Sync& command, const std::string& origin, const Cancel& cancel);

  // For these, `origin` is as for `sync`.
  UnsentList list_unsent(const Target& target, const std::string& origin);
  Result<Done> retry_unsent(const UnsentCommand& command, const std::string& origin, const Identify& identify,
                            const Cancel& cancel);
  Result<Done> discard_unsent(const UnsentCommand& command, const std::string& origin, const Cancel& cancel);

  /// Lets the unsent changes that earlier mounts left in the source's folder use the source's credentials.
  void offer_credentials(const Target& source);

  /// Fills in `uploads` and `workspaces`.
  void fill_status(DaemonStatus& status);

  /// Adds a workspace's unsent writes to `status`. The workspace may be null.
  void add_backlog(const std::shared_ptr<writing::Workspace>& workspace, UploadStatus& status);

 private:
  struct OpenWorkspace {
    Mount mount;
    std::shared_ptr<writing::Workspace> workspace;
    bool mounted = false;
    InodeId root = kRootInode;
  };

  std::vector<OpenWorkspace> matching(const Target& target, const std::string& origin);

  void offer_credentials(const Target& source, const OpenWorkspace& opened) FL_REQUIRES(mutex_);
  [[nodiscard]] std::map<std::string, Result<AttachMount>> unopened_labels() const FL_REQUIRES(mutex_);

  /// The folder of the same mount under an earlier worker, or else of a workspace to take over, or else a new
  /// one.
  std::string choose_folder(const AttachMount& label) FL_REQUIRES(mutex_);
  Result<> resume(const std::string& folder, const AttachMount& label) FL_REQUIRES(mutex_);
  Result<> open_in_folder(const std::string& folder, OpenWorkspace opened, std::shared_ptr<View> view,
                          std::shared_ptr<InodeTable> inodes) FL_REQUIRES(mutex_);

  const std::string folder_;
  const Duration retry_timeout_;
  const OpenView open_view_;

  Mutex mutex_;
  std::map<std::string, OpenWorkspace> open_ FL_GUARDED_BY(mutex_);  // By folder.
  std::map<std::string, Error> unusable_ FL_GUARDED_BY(mutex_);      // Those that can't be opened.
};

}  // namespace feedline
