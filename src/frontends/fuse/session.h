// A worker's side of a source's mount.
#pragma once

#include <memory>
#include <string>

#include "frontends/fuse/grafts.h"
#include "frontends/fuse/takeover.h"

namespace feedline::fuse {

/// What the supervisor keeps of a mount, but for its inodes.
struct Handover {
  Fd device;
  Fd notices;
  std::string init;
};

/// Once it has started, destroy it only after it has ended. A worker that is to go while its mounts stay just
/// exits.
class Session {
 public:
  struct Options {
    Router::Layout layout = Router::Layout::one_source;
    Router::Features features;
    bool resend = true;
    cluster::Cluster* cluster = nullptr;  ///< Needed for shared locks.
  };

  Session(Handover handover, std::shared_ptr<NodeTable> nodes, Cache& cache, const Options& options);

  /// Begins to answer, so the router needs its branches first.
  Result<> start() { return takeover_.start(router_.operations(), &router_); }

  [[nodiscard]] bool has_ended() const { return takeover_.is_unmounted(); }
  Router& router() { return router_; }
  Grafts& grafts() { return grafts_; }
  [[nodiscard]] const std::shared_ptr<NodeTable>& nodes() const { return nodes_; }

 private:
  const std::shared_ptr<NodeTable> nodes_;
  Notices notices_;
  Router router_;
  Grafts grafts_;
  Takeover takeover_;
};

}  // namespace feedline::fuse
