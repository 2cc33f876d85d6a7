// This folder is the worker's side of FUSE. It translates the kernel's requests into calls of a view, a
// workspace or a volume, and holds no caching policy. A SourceSession serves a mount of sources: RequestLoop
// reads a request, Router finds the inode's FileSystem, and that replies. A VolumeSession serves a volume.
#pragma once

#include <memory>
#include <string>

#include "frontends/fuse/resumable_session.h"
#include "frontends/fuse/sub_mounts.h"

namespace feedline::fuse {

/// Once a session has started, destroy it only after the mount has ended. A worker that is to end while its
/// mounts stay just exits.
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

  /// Begins to handle requests, so the router needs its sub-mounts first.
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
