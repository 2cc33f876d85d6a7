// The workspaces of a daemon, each with a folder in the cache's `unsent`.
//
// A workspace outlives its mount, and the daemon, until all of it is sent. So its folder has a label that
// says where it goes, and with which credentials. A later mount of the same folder of the source takes it
// over. While a mount with other credentials shows that folder, those are tried where the label's are
// refused.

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
                                                   std::shared_ptr<InodeTable> nodes, InodeId root);

  /// Its mount has gone.
  void detach(const std::shared_ptr<writing::Workspace>& workspace);

  /// Opens those that no mount has claimed.
  void resume();

  /// Removes those that have no mount and nothing left to send.
  void reap();

  /// `origin` is that of the command's target, or empty for all.
  Result<Done> sync(const Sync& command, const std::string& origin, const Cancel& cancel);

  // For these, `origin` is as for `sync`.
  UnsentList list_unsent(const Target& target, const std::string& origin);
  Result<Done> retry_unsent(const UnsentCommand& command, const std::string& origin, const Identify& identify,
                            const Cancel& cancel);
  Result<Done> discard_unsent(const UnsentCommand& command, const std::string& origin, const Cancel& cancel);

  /// Lends a source's credentials to the unsent changes that earlier mounts have left in its folder.
  void offer_credentials(const Target& source);

  /// Fills in `uploads` and `workspaces`.
  void fill_status(DaemonStatus& status);

  /// Adds what one of them has yet to send. It may be null.
  void add_backlog(const std::shared_ptr<writing::Workspace>& workspace, UploadStatus& status);

 private:
  struct OpenWorkspace {
    Mount mount;
    std::shared_ptr<writing::Workspace> workspace;
    bool mounted = false;
    InodeId root = kRootInode;
  };

  std::vector<OpenWorkspace> matching(const Target& target, const std::string& origin);

  // These need mutex_.
  void offer_credentials(const Target& source, const OpenWorkspace& opened);
  [[nodiscard]] std::map<std::string, Result<AttachMount>> unopened_labels() const;
  std::string choose_folder(const AttachMount& label);
  Result<> resume(const std::string& folder, const AttachMount& label);
  Result<> open_in_folder(const std::string& folder, OpenWorkspace opened, std::shared_ptr<View> view,
                          std::shared_ptr<InodeTable> nodes);

  const std::string folder_;
  const Duration retry_timeout_;
  const OpenView open_view_;

  Mutex mutex_;
  std::map<std::string, OpenWorkspace> open_;  // Guarded by mutex_. By folder.
  std::map<std::string, Error> unusable_;      // Guarded by mutex_. By folder.
};

}  // namespace feedline
