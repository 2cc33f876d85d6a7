#include "metadata/recent_listings.h"

#include <sys/resource.h>

#include <algorithm>

namespace feedline {
namespace {

/// What a listing costs in memory beyond its entries: its key and the nodes that hold it.
constexpr std::uint64_t kListingOverheadBytes = 256;

/// Each large listing holds its file open. Together they take this share of the process's descriptors at
/// most.
constexpr std::uint64_t kDescriptorShare = 8;

std::uint64_t max_open_listings() {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  return std::max<std::uint64_t>(limit.rlim_cur / kDescriptorShare, 1);
}

}  // namespace

RecentListings::RecentListings(std::uint64_t memory_bytes)
    : limit_(memory_bytes), min_cost_of_file_(memory_bytes / max_open_listings()) {}

TimedListing RecentListings::find(std::size_t shard, std::string_view key) {
  Shard& owner = shards_[shard];
  const MutexLock lock(owner.mutex);
  const auto found = owner.index.find(key);
  if (found == owner.index.end()) {
    return {};
  }
  found->second->used_at = (2 * puts_) + 1;
  owner.items.splice(owner.items.begin(), owner.items, found->second);
  update_oldest_use(owner);
  return found->second->listed;
}

void RecentListings::put(std::size_t shard, const std::string& key, const TimedListing& listed) {
  const std::uint64_t cost = std::max(listed.listing->memory_bytes() + kListingOverheadBytes,
                                      listed.listing->file() ? min_cost_of_file_ : 0);
  Items removed;
  {
    Shard& owner = shards_[shard];
    const MutexLock lock(owner.mutex);
    if (const auto old = owner.index.find(key); old != owner.index.end()) {
      remove(owner, old, removed);
    }
    owner.items.push_front({.key = key, .listed = listed, .cost = cost, .used_at = 2 * ++puts_});
    owner.index.emplace(owner.items.front().key, owner.items.begin());
    update_oldest_use(owner);
    cost_ += cost;
    ++count_;
  }
  evict_past_limit();
}

void RecentListings::erase_if(
    std::size_t shard, std::string_view key_prefix,
    const std::function<bool(std::string_view, const TimedListing&)>& should_erase) {
  Items removed;
  Shard& owner = shards_[shard];
  const MutexLock lock(owner.mutex);
  auto next = owner.index.lower_bound(key_prefix);
  while (next != owner.index.end() && next->first.starts_with(key_prefix)) {
    if (const auto position = next++; should_erase(position->first, position->second->listed)) {
      remove(owner, position, removed);
    }
  }
}

void RecentListings::erase(std::size_t shard, std::string_view key) {
  erase_if(shard, key, [&](std::string_view other, const TimedListing&) { return other == key; });
}

void RecentListings::expire(std::size_t shard, std::string_view key_prefix) {
  Shard& owner = shards_[shard];
  const MutexLock lock(owner.mutex);
  for (auto it = owner.index.lower_bound(key_prefix);
       it != owner.index.end() && it->first.starts_with(key_prefix); ++it) {
    it->second->listed.time = {};
  }
}

void RecentListings::remove(Shard& shard, Index::iterator position, Items& removed) {
  const Items::iterator item = position->second;
  cost_ -= item->cost;
  --count_;
  shard.index.erase(position);
  removed.splice(removed.end(), shard.items, item);
  update_oldest_use(shard);
}

void RecentListings::update_oldest_use(Shard& shard) {
  shard.oldest_use.store(shard.items.empty() ? kNeverUsed : shard.items.back().used_at,
                         std::memory_order_relaxed);
}

void RecentListings::evict_past_limit() {
  while (cost_ > limit_ && count_ > 1) {
    Shard& oldest =
        *std::ranges::min_element(shards_, {}, [](const Shard& shard) { return shard.oldest_use.load(); });
    Items removed;
    const MutexLock lock(oldest.mutex);
    if (!oldest.items.empty()) {
      remove(oldest, oldest.index.find(oldest.items.back().key), removed);
    }
  }
}

}  // namespace feedline
