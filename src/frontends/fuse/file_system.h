#pragma once

#include "cache/cache.h"
#include "cache/catalog/node_table.h"
#include "frontends/fuse/notices.h"
#include "frontends/fuse/request.h"

namespace feedline::cluster {
class Cluster;
}

namespace feedline::fuse {

class Router;

/// What all parts of a mount share in answering the kernel. Thread-safe.
class FileSystem {
 public:
  struct Parts {
    Cache& cache;
    cluster::Cluster* cluster;  ///< Null unless the daemon is a member of one.
    NodeTable& nodes;
    Notices& notices;
    Cancel ended;  ///< Whether the mount is gone.
  };

  /// The kernel counts in ticks, and rounds up.
  static constexpr Duration kTick = 20ms;

  FileSystem(FileSystem&&) = delete;
  virtual ~FileSystem() = default;

  /// For a libfuse session whose user data is a Router.
  static fuse_lowlevel_ops operations();

  /// Its source has lost its name, so the kernel is to remember no more of its entries.
  void set_retired(bool retired) { retired_ = retired; }

  /// Answers a request that has failed.
  virtual void refuse(fuse_req_t request, const Node& node, const Error& error);

 protected:
  /// `file_mode` is that of a file whose source keeps none.
  FileSystem(Router& router, const Parts& parts, mode_t file_mode);

  virtual Result<Shown> find(NodeId parent, const Node& node, const std::string& name,
                             const Cancel& cancel) = 0;
  virtual Result<> list(NodeId id, const Node& node, std::uint64_t after, const FolderSink& sink,
                        const Cancel& cancel) = 0;
  virtual struct stat describe(NodeId id, const Node& node);

  /// Is asked before the kernel gets a node's attributes or opens a folder. If the node's name no longer
  /// leads to it, the answer is ESTALE, at which the kernel looks the path up again.
  virtual Result<bool> is_outdated(NodeId /*id*/, const Node& /*node*/, const Cancel& /*cancel*/) {
    return false;
  }

  virtual std::uint64_t free_bytes();
  virtual void forget(fuse_req_t request, NodeId id, std::uint64_t count);

  [[nodiscard]] Cancel cancel_for(fuse_req_t request) const;
  [[nodiscard]] struct stat attributes_of(NodeId id, const Entry& entry) const;
  [[nodiscard]] fuse_entry_param answer_for(const Shown& shown) const;

  // NOLINTBEGIN(readability-identifier-naming)
  Router& router_;
  NodeTable& nodes_;
  Notices& notices_;
  // NOLINTEND(readability-identifier-naming)

 private:
  static void forget_node(fuse_req_t request, NodeId id, std::uint64_t count);

  Result<> look_up(fuse_req_t request, NodeId id, const Node& node, const char* name);
  Result<> get_attributes(fuse_req_t request, NodeId id, const Node& node, fuse_file_info* file);
  Result<> open_folder(fuse_req_t request, NodeId id, const Node& node, fuse_file_info* file);
  Result<> read_folder(fuse_req_t request, NodeId id, const Node& node, std::size_t size, off_t offset,
                       fuse_file_info* file);
  Result<> statfs(fuse_req_t request, NodeId id, const Node& node);

  Cache& cache_;
  const Cancel ended_;
  const mode_t file_mode_;
  const uid_t owner_;
  const gid_t group_;
  std::atomic<bool> retired_ = false;
};

}  // namespace feedline::fuse
