#include "metadata/listing_policy.h"

#include <algorithm>

#include "base/units.h"
#include "crypto/hash.h"

namespace feedline {
namespace {

/// A job that probes many names in different folders is reading a dataset, and will be back in each. So its
/// lookups list folders of up to this size at once.
constexpr std::uint64_t kMediumFolderEntries = 32 * std::uint64_t{kPageSize};

/// Half as many lookups as the listing has pages, because each probe also makes its reader wait.
std::uint64_t lookups_to_repay(const Listing& listing) {
  return std::max<std::uint64_t>(divide_up(listing.size(), ListingPolicy::kSmallFolderEntries), 1);
}

}  // namespace

bool ListingPolicy::record_hit(std::string_view prefix, const TimedListing& listed) {
  Shard& shard = shard_of(prefix);
  const MutexLock lock(shard.mutex);
  FolderUse& use = shard.use_of(prefix);
  if (std::exchange(use.listed_at, listed.time) != listed.time) {
    use.hits = 0;
    use.larger_than = 0;
  }
  const bool is_repaid = ++use.hits == lookups_to_repay(*listed.listing);
  use.has_unrepaid_listing = use.has_unrepaid_listing && !is_repaid;
  return is_repaid;
}

void ListingPolicy::record_miss(std::string_view prefix) {
  Shard& shard = shard_of(prefix);
  const MutexLock lock(shard.mutex);
  add_one(shard.use_of(prefix).misses);
}

std::uint64_t ListingPolicy::entry_limit(std::string_view prefix, const Listing* last) {
  const std::uint64_t allowance = probes_many_names() ? kMediumFolderEntries : kSmallFolderEntries;
  Shard& shard = shard_of(prefix);
  const MutexLock lock(shard.mutex);
  FolderUse& use = shard.use_of(prefix);
  const bool has_many_lookups = use.misses.count >= kManyLookups;
  if (last == nullptr) {
    use.has_unrepaid_listing = has_many_lookups || allowance > kSmallFolderEntries;
    if (has_many_lookups) {
      return kAllEntries;
    }
    return allowance > use.larger_than ? allowance : 0;
  }
  if (use.misses.count >= lookups_to_repay(*last)) {
    return kAllEntries;
  }
  if (!use.has_unrepaid_listing && (has_many_lookups || last->size() <= allowance)) {
    use.has_unrepaid_listing = true;
    return kAllEntries;
  }
  return 0;
}

void ListingPolicy::record_probe() {
  const MutexLock lock(probes_mutex_);
  add_one(probes_);
}

void ListingPolicy::record_larger_than(std::string_view prefix, std::uint64_t entries) {
  Shard& shard = shard_of(prefix);
  const MutexLock lock(shard.mutex);
  shard.use_of(prefix).larger_than = entries;
}

bool ListingPolicy::is_larger_than(std::string_view prefix, std::uint64_t entries) {
  Shard& shard = shard_of(prefix);
  const MutexLock lock(shard.mutex);
  return shard.use_of(prefix).larger_than >= entries;
}

ListingPolicy::FolderUse& ListingPolicy::Shard::use_of(std::string_view prefix) {
  FolderUse* known = folders.find(prefix);
  return known != nullptr ? *known : folders.put(std::string(prefix), {});
}

ListingPolicy::Shard& ListingPolicy::shard_of(std::string_view prefix) {
  return shards_[hash64(prefix) % kShards];
}

void ListingPolicy::add_one(RecentCount& recent) const {
  if (const Instant now = clock_.now(); recent.count == 0 || now - recent.since > ttl_) {
    recent = {.since = now};
  }
  ++recent.count;
}

bool ListingPolicy::probes_many_names() {
  const MutexLock lock(probes_mutex_);
  return probes_.count >= kManyLookups && clock_.now() - probes_.since <= ttl_;
}

}  // namespace feedline
