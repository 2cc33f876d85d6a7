// Finds who answers for an inode. A mount shows one source, or a folder for each named source, or whichever
// source has a certain name at present. In the last two, each source is a branch with a root of its own. A
// branch that is replaced or removed stays until the kernel has let go of its files.
#pragma once

#include <map>

#include "base/mutex.h"
#include "cache/write/workspace.h"
#include "frontends/fuse/file_system.h"

namespace feedline::fuse {

class SourceFiles;

struct Backing {
  std::shared_ptr<View> view;
  std::shared_ptr<writing::Workspace> workspace;  ///< Null if it is read-only.
};

struct Branch {
  NodeId root = kRootNode;
  std::string name;
  std::string id;  ///< Tells a source from others that have had its name.
  Backing backing;
  std::shared_ptr<SourceFiles> files;
};

/// It is libfuse's user data. Thread-safe.
class Router {
 public:
  enum class Layout : std::uint8_t { one_source, all_names, one_name };

  /// What the mount makes use of. The kernel's INIT takes away what it can't do, before any other request.
  struct Features {
    bool writable = false;
    bool skip_opens = false;  ///< It rules out passthrough.
    bool passthrough = false;
    bool direct_writes = true;
    bool expire_only = true;    ///< A notice can expire a name without dropping it.
    bool shared_locks = false;  ///< Locks hold across a cluster. Otherwise they are left to the kernel.
  };

  struct Route {
    std::shared_ptr<FileSystem> files;
    NodeId id = 0;
    Node node;
  };

  using Branches = std::vector<std::shared_ptr<const Branch>>;

  Router(FileSystem::Parts parts, Layout layout, Features features);

  [[nodiscard]] fuse_lowlevel_ops operations() const;
  [[nodiscard]] const Features& features() const { return features_; }
  [[nodiscard]] Layout layout() const { return layout_; }

  /// Nothing for an inode that is gone.
  std::optional<Route> route(NodeId id);

  /// The kernel knows the root of the branch that fills the mount as kRootNode.
  [[nodiscard]] NodeId for_kernel(NodeId id) const { return id == filling_ ? kRootNode : id; }

  void add(NodeId root, std::string name, std::string id, Backing backing);
  void remove(NodeId root);
  Branches branches();

  /// Makes these the branches that names lead to, all at once.
  void show(std::span<const NodeId> roots);

  /// The same branches, by name.
  std::map<std::string, NodeId> shown();

  // The kernel can't be asked which missing names it remembers, so a change has to wait until it has
  // forgotten them.
  static constexpr Duration kMaxAbsence = 1s;
  void note_absence();
  [[nodiscard]] Instant absences_expire() const { return absences_expire_; }

 private:
  void init(fuse_conn_info& connection);

  const FileSystem::Parts parts_;
  const Layout layout_;
  Features features_;
  const std::shared_ptr<FileSystem> top_;
  std::atomic<NodeId> filling_ = kRootNode;
  std::atomic<Instant> absences_expire_;

  Mutex mutex_;
  std::map<NodeId, std::shared_ptr<const Branch>> branches_;  // Guarded by mutex_.
  std::map<std::string, NodeId> shown_;                       // Guarded by mutex_.
};

/// Calls a member with the request's node, and answers the request if that fails.
template <auto Member, class Self = FileSystem, class... Arguments>
void dispatch(fuse_req_t request, NodeId id, Arguments... arguments) {
  const std::optional<Router::Route> route = static_cast<Router*>(fuse_req_userdata(request))->route(id);
  Self* self = route ? dynamic_cast<Self*>(route->files.get()) : nullptr;
  if (self == nullptr) {
    fuse_reply_err(request, route ? EROFS : ESTALE);
  } else if (const Result<> answered = (self->*Member)(request, route->id, route->node, arguments...);
             !answered) {
    self->refuse(request, route->node, answered.error());
  }
}

}  // namespace feedline::fuse
