#include "cache/cluster/locks.h"

#include <algorithm>

#include "base/fd.h"
#include "base/log.h"
#include "base/packing.h"

namespace feedline::cluster {
namespace {

constexpr Duration kAnnounceInterval = 50ms;
constexpr Duration kEtcdRetry = 200ms;

/// A waiter looks again after this, in case its watch was cut.
constexpr Duration kWatchLimit = 5s;

/// The whole table is saved at each change.
constexpr std::size_t kMaxLockedPaths = 10'000;
constexpr std::size_t kMaxHoldsOfPath = 1000;

struct SavedEntry {
  std::uint32_t path_bytes;
  std::uint32_t holds;
};

}  // namespace

Locks::Locks(Parts parts) : parts_(std::move(parts)) {
  const std::string saved = read_file(parts_.file, kGiB).value_or("");
  for (std::string_view rest = saved; const auto head = unpack<SavedEntry>(rest);) {
    const auto path = unpack<char>(rest, head->path_bytes);
    const auto holds = unpack<Hold>(rest, head->holds);
    if (!path || !holds) {
      break;
    }
    entries_[{path->begin(), path->end()}].holds = *holds;
  }
  announcer_.emplace(kAnnounceInterval, [this] { announce_all(); });
}

/// Rides out etcd's faults. A lease that has just run out is one of them.
template <class T>
Result<T> Locks::persist(const std::function<Result<T>()>& work, const Cancel& cancel) {
  for (const Cancel too_long = cancel_after(parts_.patience);;) {
    Result<T> outcome = work();
    if (outcome || !(is_outage(outcome.error()) || outcome.error().kind == ErrorKind::not_found)) {
      return outcome;
    }
    if (too_long()) {
      return fail(ErrorKind::unavailable, "{}. Gave up after {}, which --patience sets",
                  outcome.error().message, format_duration(parts_.patience));
    }
    if (!sleep_for(kEtcdRetry, cancel)) {
      return cancelled();
    }
  }
}

Result<> Locks::acquire(const std::string& path, Hold wanted, IfHeld if_held, const Cancel& cancel) {
  for (;;) {
    const Look seen = FL_TRY(persist<Look>([&] { return attempt(path, wanted, cancel); }, cancel));
    if (!seen.obstacle) {
      return {};
    }
    if (if_held == IfHeld::fail) {
      return fail(ErrorKind::exists, "it is locked");
    }
    await_change(path, wanted, seen, cancel);
    FL_TRY(cancel() ? cancelled() : Result<>());
  }
}

Result<std::optional<Hold>> Locks::find_obstacle(const std::string& path, const Hold& wanted,
                                                 const Cancel& cancel) {
  return FL_TRY(persist<Look>([&] { return look(path, wanted, cancel); }, cancel)).obstacle;
}

Result<Locks::Look> Locks::attempt(const std::string& path, Hold wanted, const Cancel& cancel) {
  Look seen;
  const auto work = [&](Entry& entry) -> Result<> {
    for (bool is_granted = false; !is_granted;) {
      seen = FL_TRY(look(path, wanted, cancel));
      if (seen.obstacle) {
        return {};
      }
      wanted.lease = parts_.presence.confirmed();
      MutexLock lock(mutex_);
      if (wanted.lease == 0) {
        return fail(ErrorKind::unavailable, "this member has no lease in etcd");
      }
      if (entries_.size() > kMaxLockedPaths || entry.holds.size() >= kMaxHoldsOfPath) {
        return fail(ErrorKind::too_large, "a member locks at most {} files, and {} ranges of each",
                    kMaxLockedPaths, kMaxHoldsOfPath);
      }
      std::vector<Hold> holds = entry.holds;
      apply_hold(holds, wanted);
      const std::uint64_t version = ++entry.version;
      save();
      lock.unlock();

      // The new value also shows what was given up here.
      FL_TRY(parts_.bulletin.flush(cancel) ? Result<>() : cancelled());
      is_granted = FL_TRY(parts_.etcd.put_unless_changed(keys_of(path), seen.revision, own_key(path),
                                                         seal(path, std::move(holds), wanted.lease),
                                                         wanted.lease, cancel));
      if (is_granted) {
        lock.lock();
        apply_hold(entry.holds, wanted);
        entry.announced = version;
        save();
      }
    }
    return {};
  };
  return with_turn(path, cancel, work).transform([&] { return seen; });
}

Result<Locks::Look> Locks::look(const std::string& path, const Hold& wanted, const Cancel& cancel) {
  if (const MutexLock lock(mutex_); const std::optional<Hold> own = own_obstacle(path, wanted)) {
    return Look{.obstacle = own};
  }
  const Etcd::Rows now = FL_TRY(parts_.etcd.read(keys_of(path), cancel));
  for (const Etcd::Row& row : now.rows) {
    const std::string bytes =
        row.key == own_key(path) ? "" : parts_.cipher.open(row.key, row.value.value_or("")).value_or("");
    for (std::string_view rest = bytes; std::optional<Hold> hold = unpack<Hold>(rest);) {
      if (hold->excludes(wanted)) {
        hold->process = 0;
        return Look{.obstacle = hold, .revision = now.revision};
      }
    }
  }
  return Look{.revision = now.revision};
}

void Locks::await_change(const std::string& path, const Hold& wanted, const Look& seen,
                         const Cancel& cancel) {
  if (seen.revision == 0) {
    MutexLock lock(mutex_);
    std::ignore = wait_for(changed_, lock, cancel, [&] { return !own_obstacle(path, wanted); });
    return;
  }
  bool has_changed = false;
  const Cancel too_long = cancel_after(kWatchLimit);
  const Result<> ended = parts_.etcd.watch(
      keys_of(path), seen.revision,
      [&](const std::vector<Etcd::Row>& rows) { has_changed = has_changed || !rows.empty(); },
      [&] { return has_changed || too_long() || cancel(); });
  if (!ended && ended.error().kind != ErrorKind::cancelled) {
    std::ignore = sleep_for(kEtcdRetry, cancel);
  }
}

std::vector<std::string> Locks::release(const Hold& range) {
  return edit([&](const std::string&, std::vector<Hold>& holds) { apply_hold(holds, range); });
}

std::vector<std::string> Locks::release_if(const Filter& filter) {
  return edit([&](const std::string& path, std::vector<Hold>& holds) {
    std::erase_if(holds, [&](const Hold& hold) { return filter(path, hold); });
  });
}

std::vector<std::string> Locks::edit(
    const std::function<void(const std::string& path, std::vector<Hold>& holds)>& change) {
  std::vector<std::string> paths;
  const MutexLock lock(mutex_);
  for (auto& [path, entry] : entries_) {
    const std::vector<Hold> before = entry.holds;
    change(path, entry.holds);
    if (entry.holds != before) {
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

void Locks::announce(const std::vector<std::string>& paths, const Cancel& cancel) {
  // What fails here, the announcer tries again.
  std::ignore =
      std::ranges::all_of(paths, [&](const std::string& path) { return announce(path, cancel).has_value(); });
}

Result<> Locks::announce(const std::string& path, const Cancel& cancel) {
  return with_turn(path, cancel, [&](Entry& entry) -> Result<> {
    const Lease lease = parts_.presence.confirmed();
    MutexLock lock(mutex_);
    const Entry now = entry;
    lock.unlock();
    if (now.announced == now.version) {
      return {};
    }
    FL_TRY(lease != 0 && parts_.bulletin.flush(cancel) ? Result<>() : cancelled());
    FL_TRY(now.holds.empty() ? parts_.etcd.erase(own_key(path), cancel)
                             : parts_.etcd.put(own_key(path), seal(path, now.holds, lease), lease, cancel));
    lock.lock();
    entry.announced = now.version;
    return {};
  });
}

void Locks::announce_all() {
  std::vector<std::string> paths;
  MutexLock lock(mutex_);
  for (const auto& [path, entry] : entries_) {
    if (entry.announced != entry.version && !entry.is_busy) {
      paths.push_back(path);
    }
  }
  lock.unlock();
  announce(paths, cancel_after(kWatchLimit));
}

Result<> Locks::with_turn(const std::string& path, const Cancel& cancel,
                          const std::function<Result<>(Entry& entry)>& work) {
  MutexLock lock(mutex_);
  if (!wait_for(changed_, lock, cancel,
                [&] { return !entries_.contains(path) || !entries_.at(path).is_busy; })) {
    return cancelled();
  }
  Entry& entry = entries_.try_emplace(path, Entry{.announced = 1}).first->second;
  entry.is_busy = true;
  lock.unlock();
  Result<> outcome = work(entry);
  lock.lock();
  entry.is_busy = false;
  if (entry.holds.empty() && entry.announced == entry.version) {
    entries_.erase(path);
  }
  changed_.notify_all();
  return outcome;
}

std::optional<Hold> Locks::find(const Filter& filter) {
  const MutexLock lock(mutex_);
  for (const auto& [path, entry] : entries_) {
    for (const Hold& hold : entry.holds) {
      if (filter(path, hold)) {
        return hold;
      }
    }
  }
  return std::nullopt;
}

Result<> Locks::check_standing(const Filter& filter, const Cancel& cancel) {
  return persist<void>(
      [&]() -> Result<> {
        const Lease lease = parts_.presence.confirmed();
        if (!find([&](const std::string& path, const Hold& hold) {
              return hold.lease != lease && filter(path, hold);
            })) {
          return {};
        }
        return lease == 0 ? fail(ErrorKind::unavailable, "etcd does not confirm the writer's lock")
                          : fail(ErrorKind::failed,
                                 "the writer's lock ran out while this machine was cut off, so it may not "
                                 "write until it has let go of it");
      },
      cancel);
}

/// etcd is not told the names of files.
std::string Locks::keys_of(const std::string& path) const {
  return format_text("locks/{}/", parts_.cipher.mark("lock of " + path));
}

std::string Locks::own_key(const std::string& path) const {
  return format_text("{}{:016x}", keys_of(path), parts_.self);
}

std::string Locks::seal(const std::string& path, std::vector<Hold> holds, Lease lease) const {
  std::erase_if(holds, [&](const Hold& hold) { return hold.lease != lease; });
  return parts_.cipher.seal(own_key(path), bytes_of(holds));
}

std::optional<Hold> Locks::own_obstacle(const std::string& path, const Hold& wanted) const {
  const auto entry = entries_.find(path);
  for (const Hold& hold : entry == entries_.end() ? std::span<const Hold>() : entry->second.holds) {
    if (!hold.has_owner_of(wanted) && hold.excludes(wanted)) {
      return hold;
    }
  }
  return std::nullopt;
}

void Locks::save() {
  std::string bytes;
  for (const auto& [path, entry] : entries_) {
    bytes += pack(SavedEntry{static_cast<std::uint32_t>(path.size()),
                             static_cast<std::uint32_t>(entry.holds.size())}) +
             path + pack(entry.holds);
  }
  if (const Result<> saved = replace_file(parts_.file, bytes, Outlasts::a_kill); !saved) {
    log::warning("the locks would not outlive this worker: {}", saved.error().message);
  }
}

}  // namespace feedline::cluster
