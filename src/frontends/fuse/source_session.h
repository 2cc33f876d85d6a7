// A worker's side of a source's mount.
#pragma once

#include <memory>
#include <string>

#include "frontends/fuse/resumable_session.h"
#include "frontends/fuse/sub_mounts.h"

namespace feedline::fuse {

/// What the supervisor keeps of a mount, but for its inodes.
struct ConnectionHandles {
  Fd device;
  Fd notifications;
  std::string init;
};

/// Once it has started, destroy it only after it has ended. A worker that is to go while its mounts stay just
/// exits.
class SourceSession {
 public:
  struct Options {
    Router::Layout layout = Router::Layout::one_source;
    Router::Features features;
    bool resend = true;
    cluster::Cluster* cluster = nullptr;  ///< Needed for shared locks.
  };

  SourceSession(ConnectionHandles handles, std::shared_ptr<InodeTable> inodes, Cache& cache,
                const Options& options);

  /// Begins to answer, so the router needs its branches first.
  Result<> start() { return session_.start(router_.operations(), &router_); }

  [[nodiscard]] bool is_unmounted() const { return session_.is_unmounted(); }
  Router& router() { return router_; }
  SubMounts& sub_mounts() { return sub_mounts_; }
  [[nodiscard]] const std::shared_ptr<InodeTable>& inodes() const { return inodes_; }

 private:
  const std::shared_ptr<InodeTable> inodes_;
  KernelNotifier notifier_;
  Router router_;
  SubMounts sub_mounts_;
  ResumableSession session_;
};

}  // namespace feedline::fuse
