#include "cluster/unsent/write_intents.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "crypto/hash.h"

namespace feedline::cluster {
namespace {

/// Past this many folders, intents stand for trees, so that filling many new folders takes few broadcasts.
constexpr std::size_t kMaxIntents = 32;

/// Past this many names, an intent stands for its whole folder. A machine's ranks write fewer for a
/// checkpoint, also under temporary names, so the members then needn't recall from each other.
constexpr std::size_t kMaxNamesInIntent = 32;

/// A lost member's intent is kept for this long, for the markers that may have to follow its changes.
constexpr Duration kLostIntentLife = 24h;

std::size_t depth_of(const UnsentFolder& folder) {
  return std::ranges::count(folder.prefix, '/');
}

}  // namespace

std::uint64_t hash_of_name(std::string_view path) {
  return hash64(trim(path.substr(parent_prefix(path).size()), "/")) | 1U;
}

bool is_recalled(const UnsentFolder& intent, const std::string& origin, const Recall& recall) {
  if (recall.scope == Recall::Scope::name) {
    return covers(intent, origin, parent_prefix(recall.path)) && has_name(intent, hash_of_name(recall.path));
  }
  return covers(intent, origin, recall.path) ||
         covers(recalled_folder(origin, recall), intent.origin, intent.prefix);
}

UnsentFolder recalled_folder(const std::string& origin, const Recall& recall) {
  return {
      .origin = origin,
      .prefix = recall.scope == Recall::Scope::name ? std::string(parent_prefix(recall.path)) : recall.path,
      .is_tree = recall.scope == Recall::Scope::tree};
}

std::vector<UnsentFolder> summary_of(const std::vector<UnsentFolder>& folders) {
  std::set intents(folders.begin(), folders.end());
  const std::size_t deepest = folders.empty() ? 0 : depth_of(std::ranges::max(folders, {}, depth_of));
  for (std::size_t depth = deepest; depth > 0 && intents.size() > kMaxIntents; --depth) {
    for (UnsentFolder intent : std::exchange(intents, {})) {
      if (depth_of(intent) == depth) {
        intent.prefix = parent_prefix(auto(intent.prefix));
        intent.is_tree = true;
        intent.names.clear();
      }
      intents.insert(std::move(intent));
    }
  }
  return {intents.begin(), intents.end()};
}

void OwnIntents::add(const UnsentFolder& folder, std::uint64_t name) {
  const MutexLock lock(mutex_);
  Activity& activity = folders_[folder];
  ++activity.unsent;
  if (!activity.names.contains(name)) {
    activity.names.insert(activity.names.size() < kMaxNamesInIntent ? name : 0);
  }
  const bool is_covered = std::ranges::any_of(published_, [&](const UnsentFolder& intent) {
    return intent.is_write_back == folder.is_write_back && covers(intent, folder.origin, folder.prefix) &&
           has_name(intent, name);
  });
  uncovered_ += is_covered ? 0 : 1;
}

void OwnIntents::remove(const UnsentFolder& folder, std::uint64_t changes) {
  const MutexLock lock(mutex_);
  Activity& activity = folders_[folder];
  activity.unsent -= changes;
  activity.last_sent = clock_.now();
}

void OwnIntents::publish(const Cancel& cancel) {
  MutexLock lock(mutex_);
  const std::uint64_t wanted = uncovered_;
  if (covered_ >= wanted) {
    return;
  }
  lock.unlock();
  if (broadcasting_.lock(cancel)) {
    const std::unique_lock broadcasting(broadcasting_, std::adopt_lock);
    lock.lock();
    const bool is_needed = covered_ < wanted;
    lock.unlock();
    if (is_needed) {
      broadcast(never_cancel);  // Other requests count on it too.
    }
  }
}

void OwnIntents::renew(const Cancel& cancel) {
  const std::scoped_lock broadcasting(broadcasting_);
  MutexLock lock(mutex_);
  const Instant oldest = clock_.now() - kIntentRenewal;
  for (const auto& [folder, activity] : std::exchange(folders_, {})) {
    if (activity.unsent > 0 || activity.last_sent > oldest) {
      UnsentFolder kept = folder;
      kept.is_write_back = folder.is_write_back && activity.unsent > 0;
      Activity& merged = folders_[kept];
      merged.unsent += activity.unsent;
      merged.last_sent = std::max(merged.last_sent, activity.last_sent);
      merged.names.insert_range(activity.names);
      if (merged.names.size() > kMaxNamesInIntent) {
        merged.names = {0};
      }
    }
  }
  const bool is_needed = has_any_ || !folders_.empty();
  lock.unlock();
  if (is_needed) {
    broadcast(cancel);
  }
}

void OwnIntents::broadcast(const Cancel& cancel) {
  MutexLock lock(mutex_);
  const std::uint64_t uncovered = uncovered_;
  std::vector<UnsentFolder> intents;
  for (const auto& [folder, activity] : folders_) {
    intents.push_back(folder);
    if (!activity.names.contains(0)) {
      intents.back().names = std::ranges::to<std::vector>(activity.names);
    }
  }
  intents = summary_of(intents);
  std::erase_if(published_,
                [&](const UnsentFolder& intent) { return !std::ranges::contains(intents, intent); });
  has_any_ = !intents.empty();
  lock.unlock();
  broadcast_(intents, cancel);
  lock.lock();
  published_ = std::move(intents);
  covered_ = uncovered;
}

std::vector<SendOutcome::ChangedFolder> OwnIntents::changed_lately(const std::string& origin,
                                                                   const Recall& recall) {
  const UnsentFolder wanted = recalled_folder(origin, recall);
  std::vector<SendOutcome::ChangedFolder> changed;
  const MutexLock lock(mutex_);
  for (auto folder = folders_.lower_bound({.origin = origin, .prefix = wanted.prefix});
       folder != folders_.end() && covers(wanted, folder->first.origin, folder->first.prefix); ++folder) {
    if (const std::optional<Instant> last_sent = folder->second.last_sent) {
      changed.push_back({.prefix = folder->first.prefix, .age = clock_.now() - *last_sent});
    }
  }
  return changed;
}

void PeerIntents::set(const WriteIntents& intents) {
  const MutexLock lock(mutex_);
  const Instant now = clock_.now();
  const auto [known, is_new] = intents_.try_emplace(intents.holder);
  if (is_new || known->second.time < intents.time || now - known->second.renewed > kIntentRenewal) {
    known->second = {.folders = intents.folders, .time = intents.time, .renewed = now};
  }
}

std::vector<PeerIntents::Holder> PeerIntents::find(const std::function<bool(const UnsentFolder&)>& matches) {
  std::vector<Holder> holders;
  const MutexLock lock(mutex_);
  std::erase_if(intents_, [now = clock_.now()](const auto& by_holder) {
    const Intent& intent = by_holder.second;
    return now - intent.renewed > (intent.folders.empty() ? kIntentRenewal : kLostIntentLife);
  });
  for (const auto& [id, intent] : intents_) {
    if (std::ranges::any_of(intent.folders, matches)) {
      const Duration overdue = clock_.now() - intent.renewed - kIntentLease;
      holders.push_back(
          {.id = id, .lapsed_at = overdue > 0s ? std::optional(WallClock::now() - overdue) : std::nullopt});
    }
  }
  return holders;
}

}  // namespace feedline::cluster
