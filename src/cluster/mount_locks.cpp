#include "cluster/mount_locks.h"

#include <unistd.h>

#include "cluster/cluster.h"
#include "metadata/name_prober.h"

namespace feedline::cluster {
namespace {

/// An unlock waits this long for etcd, so that whoever tries next finds the lock free.
constexpr Duration kUnlockSyncTimeout = 1s;

/// How long a new holder waits for its predecessor's invalidations. After a timeout, it takes the whole
/// mount for changed.
constexpr Duration kCatchUpTimeout = 5s;

/// The kernel reports the release of a handle only after `close` has returned. So a non-blocking attempt
/// waits this long for a lock whose holder may have closed it already.
constexpr Duration kReleaseGrace = 250ms;

constexpr Duration kNameInterval = 25ms;

/// How long to wait for a locked name to appear in the source, or to be unlocked. A folder's name is locked
/// for about one request, and a new file's until the file is closed.
constexpr Duration kHeldNameWait = 2s;

}  // namespace

MountLocks::MountLocks(Cluster& cluster, View& view, writing::Workspace* workspace, std::int64_t mount,
                       OnReplaced on_replaced)
    : cluster_(cluster),
      locks_(cluster.locks()),
      source_(view.source()),
      listings_(view.cache().listings()),
      origin_(view.origin()),
      root_(view.root()),
      workspace_(workspace),
      mount_(mount),
      on_replaced_(std::move(on_replaced)),
      may_have_missed_notices_(cluster.register_mount(mount)) {
  // The holder's kernel knows of its predecessor's changes, but the stored listings may not.
  if (locks_.find([&](const std::string&, const FileLock& file_lock) { return file_lock.mount == mount_; })) {
    listings_.expire(origin_, root_, ListingCache::Scope::tree);
  }
  if (workspace_ != nullptr) {
    name_releaser_.emplace(kNameInterval, [this] { release_names(); });
  }
}

MountLocks::~MountLocks() {
  name_releaser_.reset();
  locks_.release_if([&](const std::string&, const FileLock& file_lock) { return file_lock.mount == mount_; });
}

Result<> MountLocks::set(const std::string& key, FileLock wanted, IfHeld if_held, const Cancel& cancel) {
  wanted.mount = mount_;
  wanted.session = ::getsid(wanted.process);
  FileLock unlock = wanted;
  unlock.mode = FileLock::Mode::none;
  // As in the kernel, a `flock` of another mode is released first, while a range lock changes in place.
  const bool releases = wanted.mode == FileLock::Mode::none || wanted.kind == FileLock::LockType::flock;
  const LockFilter is_replaced = [&](const std::string&, const FileLock& file_lock) {
    return file_lock.has_same_owner(wanted) && file_lock.mode != wanted.mode;
  };
  const auto release = [&] { return releases ? locks_.release(unlock) : std::vector<std::string>(); };
  flush_and_release(wanted.inode, is_replaced, release, cancel);
  if (wanted.mode == FileLock::Mode::none) {
    return {};
  }
  FL_TRY(acquire(key, wanted, if_held, cancel));
  Result<> result = catch_up(wanted.inode, key, cancel);
  if (!result) {
    locks_.release(unlock);
  }
  return result;
}

Result<> MountLocks::acquire(const std::string& key, const FileLock& wanted, IfHeld if_held,
                             const Cancel& cancel) {
  const Result<> first = locks_.acquire(path_of(key), wanted, if_held, cancel);
  if (!failed_as(first, ErrorKind::exists)) {
    return first;
  }
  const Cancel timed_out = cancel_after(kReleaseGrace);
  const Result<> second =
      locks_.acquire(path_of(key), wanted, IfHeld::wait, [&] { return timed_out() || cancel(); });
  return second ? second : first;
}

Result<std::optional<FileLock>> MountLocks::find_conflict(const std::string& key, FileLock wanted,
                                                          const Cancel& cancel) {
  wanted.mount = mount_;
  return locks_.find_conflict(path_of(key), wanted, cancel);
}

void MountLocks::on_close(InodeId inode, std::uint64_t owner, const Cancel& cancel) {
  std::ignore =
      set("", {.inode = inode, .owner = owner, .kind = FileLock::LockType::range}, IfHeld::fail, cancel);
}

void MountLocks::on_release(InodeId inode, std::uint64_t handle, const Cancel& cancel) {
  const LockFilter is_of_handle = [&](const std::string&, const FileLock& file_lock) {
    return file_lock.mount == mount_ && file_lock.inode == inode && file_lock.handle == handle;
  };
  flush_and_release(inode, is_of_handle, [&] { return locks_.release_if(is_of_handle); }, cancel);
}

void MountLocks::flush_and_release(InodeId inode, const LockFilter& filter,
                                   const std::function<std::vector<std::string>()>& release,
                                   const Cancel& cancel) {
  if (!locks_.find(filter)) {
    return;
  }
  if (workspace_ != nullptr && check_commits(written_under(inode, filter), filter, cancel)) {
    workspace_->upload_before_unlock(inode, cancel);
  }
  locks_.sync_to_etcd(release(), cancel_after(kUnlockSyncTimeout));
}

Result<> MountLocks::catch_up(InodeId inode, const std::string& key, const Cancel& cancel) {
  const Cancel timed_out = cancel_after(kCatchUpTimeout);
  const Cancel stop = [&] { return timed_out() || cancel(); };
  if (!cluster_.catch_up(stop) || may_have_missed_notices_) {
    FL_TRY(cancel() ? cancelled() : Result<>());
    // It blocks its thread, while the kernel may wait for this event loop.
    Promise<bool> expired;
    const std::jthread expiry([&] {
      cluster_.expire({.origin = origin_, .prefix = root_});
      expired.set_value(true);
    });
    expired.wait(never_cancel);
    may_have_missed_notices_ = false;
  }
  if (workspace_ == nullptr) {
    return {};
  }
  const Result<ObjectInfo> current = source_.stat(key, cancel);
  if (!current) {
    return current.error().kind == ErrorKind::not_found ? Result<>() : std::unexpected(current.error());
  }
  if (FL_TRY(workspace_->adopt_version(inode, *current))) {
    on_replaced_(inode, cancel_after(kCatchUpTimeout));
  }
  return {};
}

Result<> MountLocks::create_exclusively(const std::string& key, const writing::RequestContext& context,
                                        const std::function<Result<>()>& create) {
  if (context.resent && workspace_->has_overlay_file(key)) {
    return create();  // The previous worker has already won the name.
  }
  MutexLock lock(mutex_);
  const auto creating = creating_.insert(key);
  lock.unlock();
  Result<> result = reserve_name(key, context.cancel).and_then(create);
  lock.lock();
  creating_.erase(creating);
  return result;
}

/// The loser of a race fails only once it can see what the winner created, since `mkdir -p` goes on to look
/// at that.
Result<> MountLocks::reserve_name(const std::string& key, const Cancel& cancel) {
  const std::string prefix(parent_prefix(key));
  // All name locks of a mount have one owner, since the kernel already serializes the creates of local
  // processes.
  const FileLock wanted{.mount = mount_, .kind = FileLock::LockType::name, .mode = FileLock::Mode::exclusive};
  for (const Cancel timed_out = cancel_after(kHeldNameWait);;) {
    Result<> acquired = locks_.acquire(path_of(key), wanted, IfHeld::fail, cancel);
    if (!acquired && acquired.error().kind != ErrorKind::exists) {
      return acquired;
    }
    if (FL_TRY(probe_entry(source_, prefix, key.substr(prefix.size()), cancel))) {
      listings_.expire(origin_, prefix, ListingCache::Scope::folder);
      return fail(ErrorKind::exists, "it exists");
    }
    if (acquired || timed_out()) {
      return acquired;
    }
    FL_TRY(sleep_for(kNameInterval, cancel) ? Result<>() : cancelled());
  }
}

Result<> MountLocks::check_still_held(int session, const Cancel& cancel) {
  return locks_.check_still_held(exclusive_locks_of(session), cancel);
}

Result<> MountLocks::check_commit(InodeId inode, int session, const Cancel& cancel) {
  return check_commits({inode}, exclusive_locks_of(session), cancel);
}

Result<> MountLocks::check_commits(const std::vector<InodeId>& inodes, const LockFilter& filter,
                                   const Cancel& cancel) {
  Result<> result = inodes.empty() ? Result<>() : locks_.check_still_held(filter, cancel);
  if (!result) {
    std::ranges::for_each(inodes, [&](InodeId inode) { workspace_->file_ops().on_lock_lost(inode); });
  }
  return result;
}

/// The files that were written under a lock: the locked file, and those that the holder has opened since. A
/// file that the holder had open before, such as its log, has nothing to do with the lock.
std::vector<InodeId> MountLocks::written_under(InodeId inode, const LockFilter& filter) {
  const auto held = locks_.find([&](const std::string& path, const FileLock& file_lock) {
    return file_lock.mode == FileLock::Mode::exclusive && filter(path, file_lock);
  });
  std::vector<InodeId> inodes =
      held ? workspace_->file_ops().opened_after(held->session, held->handle) : std::vector<InodeId>();
  if (workspace_->file_ops().has_writes(inode)) {
    inodes.push_back(inode);
  }
  return inodes;
}

/// Locks are matched by session and not by process. The process that takes a lock may leave the work to its
/// children, or be a short-lived child itself, as `flock 9` is.
LockFilter MountLocks::exclusive_locks_of(int session) const {
  return [this, session](const std::string&, const FileLock& file_lock) {
    return file_lock.mount == mount_ && file_lock.kind != FileLock::LockType::name &&
           file_lock.mode == FileLock::Mode::exclusive && file_lock.session == session;
  };
}

void MountLocks::release_names() {
  const MutexLock lock(mutex_);
  locks_.release_if([&](const std::string& path, const FileLock& file_lock) FL_REQUIRES(mutex_) {
    if (file_lock.mount != mount_ || file_lock.kind != FileLock::LockType::name) {
      return false;
    }
    const std::string key = path.substr(origin_.size() + 1);
    return !creating_.contains(key) && !workspace_->is_only_local(key);
  });
}

}  // namespace feedline::cluster
