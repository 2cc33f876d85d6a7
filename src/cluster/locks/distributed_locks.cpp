#include "cluster/locks/distributed_locks.h"

#include <algorithm>

#include "base/log.h"
#include "base/packing.h"
#include "os/fd.h"

namespace feedline::cluster {
namespace {

constexpr Duration kSyncInterval = 50ms;
constexpr Duration kEtcdRetry = 200ms;

/// A waiter checks again after this long, in case its watch was cut.
constexpr Duration kWatchTimeout = 5s;

/// The whole table is saved at each change, so its size is limited.
constexpr std::size_t kMaxLockedPaths = 10'000;
constexpr std::size_t kMaxLocksPerPath = 1000;

/// In the saved table, the path and its FileLocks follow this header.
struct SavedEntry {
  std::uint32_t path_bytes;
  std::uint32_t locks;
};

}  // namespace

DistributedLocks::DistributedLocks(Options options) : options_(std::move(options)) {
  const std::string saved = read_file(options_.file, kGiB).value_or("");
  for (std::string_view rest = saved; const auto header = unpack<SavedEntry>(rest);) {
    const auto path = unpack<char>(rest, header->path_bytes);
    const auto locks = unpack<FileLock>(rest, header->locks);
    if (!path || !locks) {
      break;
    }
    entries_[{path->begin(), path->end()}].locks = *locks;
  }
  has_inherited_ = !entries_.empty();
  sync_ticker_.emplace(kSyncInterval, [this] { sync_all_to_etcd(IfHeld::fail); });
}

/// Retries `work` while etcd is unreachable, or while the lease has just expired, which shows as `not_found`.
template <class T>
Result<T> DistributedLocks::retry_etcd(const std::function<Result<T>()>& work, const Cancel& cancel) {
  for (const Cancel timed_out = cancel_after(options_.retry_timeout);;) {
    Result<T> result = work();
    if (result || !(is_outage(result.error()) || result.error().kind == ErrorKind::not_found)) {
      return result;
    }
    if (timed_out()) {
      return fail(ErrorKind::unavailable, "{}. Gave up after {}, which --patience sets",
                  result.error().message, format_duration(options_.retry_timeout));
    }
    if (!sleep_for(kEtcdRetry, cancel)) {
      return cancelled();
    }
  }
}

Result<> DistributedLocks::acquire(const std::string& path, FileLock wanted, IfHeld if_held,
                                   const Cancel& cancel) {
  for (;;) {
    const ConflictCheck check =
        FL_TRY(retry_etcd<ConflictCheck>([&] { return try_acquire(path, wanted, cancel); }, cancel));
    if (!check.conflict) {
      return {};
    }
    if (if_held == IfHeld::fail) {
      return fail(ErrorKind::exists, "it is locked");
    }
    await_change(path, wanted, check, cancel);
    FL_TRY(cancel() ? cancelled() : Result<>());
  }
}

Result<std::optional<FileLock>> DistributedLocks::find_conflict(const std::string& path,
                                                                const FileLock& wanted,
                                                                const Cancel& cancel) {
  return FL_TRY(retry_etcd<ConflictCheck>([&] { return check_conflicts(path, wanted, cancel); }, cancel))
      .conflict;
}

Result<DistributedLocks::ConflictCheck> DistributedLocks::try_acquire(const std::string& path,
                                                                      FileLock wanted, const Cancel& cancel) {
  ConflictCheck check;
  const auto work = [&](PathLocks& entry) -> Result<> {
    for (bool is_granted = false; !is_granted;) {
      check = FL_TRY(check_conflicts(path, wanted, cancel));
      if (check.conflict) {
        return {};
      }
      wanted.lease = options_.lease.confirmed();
      MutexLock lock(mutex_);
      if (wanted.lease == 0) {
        return fail(ErrorKind::unavailable, "this member has no lease in etcd");
      }
      if (entries_.size() > kMaxLockedPaths || entry.locks.size() >= kMaxLocksPerPath) {
        return fail(ErrorKind::too_large, "a member locks at most {} files, and {} ranges of each",
                    kMaxLockedPaths, kMaxLocksPerPath);
      }
      std::vector<FileLock> locks = entry.locks;
      apply_lock_change(locks, wanted);
      const std::uint64_t version = ++entry.version;
      save();
      lock.unlock();

      // The new value also reveals locks that were released here, so the invalidations have to go first.
      FL_TRY(options_.flush_invalidations(cancel));
      is_granted = FL_TRY(options_.etcd.put_unless_changed(etcd_prefixes_of(path), check.revision,
                                                           own_entries(path, std::move(locks), wanted.lease),
                                                           wanted.lease, cancel));
      if (is_granted) {
        lock.lock();
        apply_lock_change(entry.locks, wanted);
        entry.synced_version = version;
        save();
      }
    }
    return {};
  };
  return with_path_reserved(path, cancel, work).transform([&] { return check; });
}

Result<DistributedLocks::ConflictCheck> DistributedLocks::check_conflicts(const std::string& path,
                                                                          const FileLock& wanted,
                                                                          const Cancel& cancel) {
  if (const MutexLock lock(mutex_); const std::optional<FileLock> own = local_conflict(path, wanted)) {
    return ConflictCheck{.conflict = own};
  }
  Revision first_read = 0;
  for (const std::string& prefix : etcd_prefixes_of(path)) {
    const EtcdClient::RangeResponse current = FL_TRY(options_.etcd.read_prefix(prefix, cancel));
    first_read = first_read != 0 ? first_read : current.revision;
    for (const KeyValue& pair : current.pairs) {
      const std::optional<std::string> bytes =
          pair.key == own_key(prefix) ? "" : options_.cipher.decrypt(pair.key, pair.value.value_or(""));
      if (!bytes) {  // Its member is still at an earlier step of the token's replacement.
        return ConflictCheck{.conflict = FileLock{.mode = FileLock::Mode::exclusive},
                             .revision = current.revision,
                             .prefix = prefix};
      }
      for (std::string_view rest = *bytes; std::optional<FileLock> file_lock = unpack<FileLock>(rest);) {
        if (file_lock->conflicts_with(wanted)) {
          file_lock->process = 0;
          return ConflictCheck{.conflict = file_lock, .revision = current.revision, .prefix = prefix};
        }
      }
    }
  }
  return ConflictCheck{.revision = first_read};
}

void DistributedLocks::await_change(const std::string& path, const FileLock& wanted,
                                    const ConflictCheck& check, const Cancel& cancel) {
  if (check.revision == 0) {
    MutexLock lock(mutex_);
    std::ignore =
        wait_for(changed_, lock, cancel, [&] FL_REQUIRES(mutex_) { return !local_conflict(path, wanted); });
    return;
  }
  bool has_changed = false;
  const Cancel timed_out = cancel_after(kWatchTimeout);
  const Result<> ended = options_.etcd.watch(
      check.prefix, check.revision,
      [&](const std::vector<KeyValue>& pairs) { has_changed = has_changed || !pairs.empty(); },
      [&] { return has_changed || timed_out() || cancel(); });
  if (!ended && ended.error().kind != ErrorKind::cancelled) {
    std::ignore = sleep_for(kEtcdRetry, cancel);
  }
}

std::vector<std::string> DistributedLocks::release(const FileLock& range) {
  return edit([&](const std::string&, std::vector<FileLock>& locks) { apply_lock_change(locks, range); });
}

std::vector<std::string> DistributedLocks::release_if(const LockFilter& filter) {
  return edit([&](const std::string& path, std::vector<FileLock>& locks) {
    std::erase_if(locks, [&](const FileLock& file_lock) { return filter(path, file_lock); });
  });
}

std::vector<std::string> DistributedLocks::edit(const LockEdit& change) {
  std::vector<std::string> paths;
  const MutexLock lock(mutex_);
  for (auto& [path, entry] : entries_) {
    const std::vector<FileLock> before = entry.locks;
    change(path, entry.locks);
    if (entry.locks != before) {
      ++entry.version;
      paths.push_back(path);
    }
  }
  if (!paths.empty()) {
    save();
    changed_.notify_all();
  }
  return paths;
}

void DistributedLocks::sync_to_etcd(const std::vector<std::string>& paths, const Cancel& cancel) {
  // The background sync retries what fails here.
  std::ignore = std::ranges::all_of(
      paths, [&](const std::string& path) { return sync_to_etcd(path, cancel).has_value(); });
}

Result<> DistributedLocks::sync_to_etcd(const std::string& path, const Cancel& cancel) {
  return with_path_reserved(path, cancel, [&](PathLocks& entry) -> Result<> {
    const LeaseId lease = options_.lease.confirmed();
    MutexLock lock(mutex_);
    const PathLocks current = entry;
    lock.unlock();
    if (current.synced_version == current.version) {
      return {};
    }
    FL_TRY(lease != 0 ? options_.flush_invalidations(cancel) : cancelled());
    for (const KeyValue& own : own_entries(path, current.locks, lease)) {
      FL_TRY(current.locks.empty() ? options_.etcd.erase(own.key, cancel)
                                   : options_.etcd.put(own.key, own.value.value_or(""), lease, cancel));
    }
    lock.lock();
    entry.synced_version = current.version;
    return {};
  });
}

void DistributedLocks::sync_all_to_etcd(IfHeld if_busy) {
  std::vector<std::string> paths;
  MutexLock lock(mutex_);
  for (const auto& [path, entry] : entries_) {
    if (entry.synced_version != entry.version && (if_busy == IfHeld::wait || !entry.is_busy)) {
      paths.push_back(path);
    }
  }
  lock.unlock();
  sync_to_etcd(paths, cancel_after(kWatchTimeout));
}

Result<> DistributedLocks::with_path_reserved(const std::string& path, const Cancel& cancel,
                                              const std::function<Result<>(PathLocks& entry)>& work) {
  MutexLock lock(mutex_);
  const auto is_free = [&] FL_REQUIRES(mutex_) {
    return !entries_.contains(path) || !entries_.at(path).is_busy;
  };
  if (!wait_for(changed_, lock, cancel, is_free)) {
    return cancelled();
  }
  PathLocks& entry = entries_.try_emplace(path, PathLocks{.synced_version = 1}).first->second;
  entry.is_busy = true;
  lock.unlock();
  Result<> result = work(entry);
  lock.lock();
  entry.is_busy = false;
  if (entry.locks.empty() && entry.synced_version == entry.version) {
    entries_.erase(path);
  }
  changed_.notify_all();
  return result;
}

std::optional<FileLock> DistributedLocks::find(const LockFilter& filter) {
  const MutexLock lock(mutex_);
  for (const auto& [path, entry] : entries_) {
    for (const FileLock& file_lock : entry.locks) {
      if (filter(path, file_lock)) {
        return file_lock;
      }
    }
  }
  return std::nullopt;
}

Result<> DistributedLocks::check_still_held(const LockFilter& filter, const Cancel& cancel) {
  const auto check = [&]() -> Result<> {
    const LeaseId lease = options_.lease.confirmed();
    const LockFilter is_unconfirmed = [&](const std::string& path, const FileLock& file_lock) {
      return file_lock.lease != lease && filter(path, file_lock);
    };
    if (!find(is_unconfirmed)) {
      return {};
    }
    return lease == 0 ? fail(ErrorKind::unavailable, "etcd does not confirm the writer's lock")
                      : fail(ErrorKind::failed,
                             "the writer's lock ran out while this machine was cut off, so it may not "
                             "write until it has let go of it");
  };
  return retry_etcd<void>(check, cancel);
}

/// A key has a MAC of the path, so that etcd doesn't learn the names of files. While the token is being
/// replaced, a lock is held under both tokens, and so meets those of members that have only one of them.
std::vector<std::string> DistributedLocks::etcd_prefixes_of(const std::string& path) const {
  std::vector<std::string> prefixes = options_.cipher.accepted_macs("lock of " + path);
  for (std::string& prefix : prefixes) {
    prefix = format_text("locks/{}/", prefix);
  }
  return prefixes;
}

std::string DistributedLocks::own_key(const std::string& prefix) const {
  return format_text("{}{:016x}", prefix, options_.self);
}

std::vector<KeyValue> DistributedLocks::own_entries(const std::string& path, std::vector<FileLock> locks,
                                                    LeaseId lease) const {
  std::erase_if(locks, [&](const FileLock& file_lock) { return file_lock.lease != lease; });
  std::vector<KeyValue> entries;
  for (const std::string& prefix : etcd_prefixes_of(path)) {
    entries.push_back(
        {.key = own_key(prefix), .value = options_.cipher.encrypt(own_key(prefix), bytes_of(locks))});
  }
  return entries;
}

std::optional<FileLock> DistributedLocks::local_conflict(const std::string& path,
                                                         const FileLock& wanted) const {
  const auto entry = entries_.find(path);
  for (const FileLock& file_lock :
       entry == entries_.end() ? std::span<const FileLock>() : entry->second.locks) {
    if (!file_lock.has_same_owner(wanted) && file_lock.conflicts_with(wanted)) {
      return file_lock;
    }
  }
  return std::nullopt;
}

void DistributedLocks::save() {
  std::string bytes;
  for (const auto& [path, entry] : entries_) {
    bytes += pack(SavedEntry{static_cast<std::uint32_t>(path.size()),
                             static_cast<std::uint32_t>(entry.locks.size())}) +
             path + pack(entry.locks);
  }
  if (const Result<> saved = replace_file(options_.file, bytes, Durability::process_crash); !saved) {
    log::warning("the locks would not outlive this worker: {}", saved.error().message);
  }
}

}  // namespace feedline::cluster
