#include "cache/cluster/mount_locks.h"

#include <unistd.h>

#include "cache/catalog/lister.h"
#include "cache/cluster/cluster.h"

namespace feedline::cluster {
namespace {

/// An unlock waits so long for etcd, so that whoever tries next finds the lock free.
constexpr Duration kAnnounceLimit = 1s;

/// Past this, a new holder sees its predecessor's work within the TTL.
constexpr Duration kCatchUpLimit = 5s;

/// The kernel reports the end of a handle only after `close` has returned. So a try waits this long for a
/// lock that its holder may have let go of already.
constexpr Duration kReleaseGrace = 250ms;

constexpr Duration kNameInterval = 25ms;

/// Whoever finds a name held waits so long for it to show in the source, or to be let go. A folder is held
/// for about one request, and a new file until it is closed.
constexpr Duration kHeldNameWait = 2s;

}  // namespace

MountLocks::MountLocks(Cluster& cluster, View& view, writing::Workspace* workspace, std::int64_t mount,
                       OnReplaced on_replaced)
    : cluster_(cluster),
      locks_(cluster.locks()),
      view_(view),
      workspace_(workspace),
      mount_(mount),
      on_replaced_(std::move(on_replaced)) {
  cluster_.note_mount(mount_);
  if (workspace_ != nullptr) {
    name_releaser_.emplace(kNameInterval, [this] { release_names(); });
  }
}

MountLocks::~MountLocks() {
  name_releaser_.reset();
  locks_.release_if([&](const std::string&, const Hold& hold) { return hold.mount == mount_; });
}

Result<> MountLocks::set(const std::string& key, Hold wanted, Locks::IfHeld if_held, const Cancel& cancel) {
  wanted.mount = mount_;
  wanted.session = ::getsid(wanted.process);
  Hold none = wanted;
  none.mode = Hold::Mode::none;
  // As in the kernel, a `flock` of another mode is given up first, and a range changes in place.
  const bool releases = wanted.mode == Hold::Mode::none || wanted.kind == Hold::Kind::flock;
  let_go(
      wanted.inode,
      [&](const std::string&, const Hold& hold) {
        return hold.has_owner_of(wanted) && hold.mode != wanted.mode;
      },
      [&] { return releases ? locks_.release(none) : std::vector<std::string>(); }, cancel);
  if (wanted.mode == Hold::Mode::none) {
    return {};
  }
  FL_TRY(acquire(key, wanted, if_held, cancel));
  Result<> outcome = catch_up(wanted.inode, key, cancel);
  if (!outcome) {
    locks_.release(none);
  }
  return outcome;
}

Result<> MountLocks::acquire(const std::string& key, const Hold& wanted, Locks::IfHeld if_held,
                             const Cancel& cancel) {
  const Result<> first = locks_.acquire(path_of(key), wanted, if_held, cancel);
  if (first || first.error().kind != ErrorKind::exists) {
    return first;
  }
  const Cancel too_long = cancel_after(kReleaseGrace);
  const Result<> second =
      locks_.acquire(path_of(key), wanted, Locks::IfHeld::wait, [&] { return too_long() || cancel(); });
  return second ? second : first;
}

Result<std::optional<Hold>> MountLocks::find_obstacle(const std::string& key, Hold wanted,
                                                      const Cancel& cancel) {
  wanted.mount = mount_;
  return locks_.find_obstacle(path_of(key), wanted, cancel);
}

void MountLocks::note_close(NodeId inode, std::uint64_t owner, const Cancel& cancel) {
  std::ignore =
      set("", {.inode = inode, .owner = owner, .kind = Hold::Kind::range}, Locks::IfHeld::fail, cancel);
}

void MountLocks::note_release(NodeId inode, std::uint64_t handle, const Cancel& cancel) {
  const Locks::Filter is_its = [&](const std::string&, const Hold& hold) {
    return hold.mount == mount_ && hold.inode == inode && hold.handle == handle;
  };
  let_go(inode, is_its, [&] { return locks_.release_if(is_its); }, cancel);
}

void MountLocks::let_go(NodeId inode, const Locks::Filter& filter,
                        const std::function<std::vector<std::string>()>& release, const Cancel& cancel) {
  if (!locks_.find(filter)) {
    return;
  }
  if (workspace_ != nullptr && check_commits(written_under(inode, filter), filter, cancel)) {
    workspace_->publish_for_successor(inode, cancel);
  }
  locks_.announce(release(), cancel_after(kAnnounceLimit));
}

Result<> MountLocks::catch_up(NodeId inode, const std::string& key, const Cancel& cancel) {
  const Cancel too_long = cancel_after(kCatchUpLimit);
  const Cancel stop = [&] { return too_long() || cancel(); };
  cluster_.catch_up(stop);
  if (workspace_ == nullptr) {
    return {};
  }
  const Result<ObjectInfo> current = view_.source().stat(key, cancel);
  if (!current) {
    return current.error().kind == ErrorKind::not_found ? Result<>() : std::unexpected(current.error());
  }
  if (FL_TRY(workspace_->take_version(inode, *current))) {
    on_replaced_(inode, cancel_after(kCatchUpLimit));
  }
  return {};
}

Result<> MountLocks::create_exclusively(const std::string& key, const writing::Actor& actor,
                                        const std::function<Result<>()>& create) {
  if (actor.repeated && workspace_->has_own(key)) {
    return create();  // The last worker has won the name.
  }
  MutexLock lock(mutex_);
  const auto creating = creating_.insert(key);
  lock.unlock();
  Result<> outcome = reserve_name(key, actor.cancel).and_then(create);
  lock.lock();
  creating_.erase(creating);
  return outcome;
}

/// The loser is told only once it can see the winner's work, since `mkdir -p` goes on to look at that.
Result<> MountLocks::reserve_name(const std::string& key, const Cancel& cancel) {
  const std::string prefix(parent_prefix(key));
  // All of a mount's names have one owner, since the kernel keeps its processes apart.
  const Hold wanted{.mount = mount_, .kind = Hold::Kind::name, .mode = Hold::Mode::exclusive};
  for (const Cancel too_long = cancel_after(kHeldNameWait);;) {
    Result<> acquired = locks_.acquire(path_of(key), wanted, Locks::IfHeld::fail, cancel);
    if (!acquired && acquired.error().kind != ErrorKind::exists) {
      return acquired;
    }
    if (FL_TRY(probe(view_.source(), prefix, key.substr(prefix.size()), cancel))) {
      view_.cache().listings().expire(view_.origin(), prefix, ListingCache::Reach::folder);
      return fail(ErrorKind::exists, "it exists");
    }
    if (acquired || too_long()) {
      return acquired;
    }
    FL_TRY(sleep_for(kNameInterval, cancel) ? Result<>() : cancelled());
  }
}

Result<> MountLocks::check_standing(int session, const Cancel& cancel) {
  return locks_.check_standing(guards_of(session), cancel);
}

Result<> MountLocks::check_commit(NodeId inode, int session, const Cancel& cancel) {
  return check_commits({inode}, guards_of(session), cancel);
}

Result<> MountLocks::check_commits(const std::vector<NodeId>& inodes, const Locks::Filter& filter,
                                   const Cancel& cancel) {
  Result<> outcome = inodes.empty() ? Result<>() : locks_.check_standing(filter, cancel);
  if (!outcome) {
    std::ranges::for_each(inodes, [&](NodeId inode) { workspace_->drafts().note_lost_lock(inode); });
  }
  return outcome;
}

/// The locked file, and those that the holder has opened since. A file that it had open before, such as its
/// log, has nothing to do with the lock.
std::vector<NodeId> MountLocks::written_under(NodeId inode, const Locks::Filter& filter) {
  const std::optional<Hold> hold = locks_.find([&](const std::string& path, const Hold& candidate) {
    return candidate.mode == Hold::Mode::exclusive && filter(path, candidate);
  });
  std::vector<NodeId> inodes =
      hold ? workspace_->drafts().opened_after(hold->session, hold->handle) : std::vector<NodeId>();
  if (workspace_->drafts().has_writes(inode)) {
    inodes.push_back(inode);
  }
  return inodes;
}

/// Whoever takes a lock may leave the work to its children, or be a short-lived child itself, as `flock 9`
/// is.
Locks::Filter MountLocks::guards_of(int session) const {
  return [this, session](const std::string&, const Hold& hold) {
    return hold.mount == mount_ && hold.kind != Hold::Kind::name && hold.mode == Hold::Mode::exclusive &&
           hold.session == session;
  };
}

void MountLocks::release_names() {
  const MutexLock lock(mutex_);
  locks_.release_if([&](const std::string& path, const Hold& hold) {
    if (hold.mount != mount_ || hold.kind != Hold::Kind::name) {
      return false;
    }
    const std::string key = path.substr(view_.origin().size() + 1);
    return !creating_.contains(key) && !workspace_->is_unborn(key);
  });
}

}  // namespace feedline::cluster
