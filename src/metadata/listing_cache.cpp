#include "metadata/listing_cache.h"

#include <algorithm>

#include "crypto/hash.h"

namespace feedline {
namespace {

constexpr std::size_t kMaxExpiries = 256;

std::string listing_key_prefix(std::string_view origin, std::string_view prefix, ListingCache::Scope scope) {
  std::string key(origin);
  return key.append(1, '/').append(prefix).append(scope == ListingCache::Scope::folder ? 1 : 0, '\0');
}

std::string listing_key(const SourceIdentity& identity, std::string_view prefix) {
  return listing_key_prefix(identity.origin, prefix, ListingCache::Scope::folder) + identity.principal;
}

std::string probe_key(std::string listing_key, std::string_view name) {
  return listing_key.append(1, '\0').append(name);
}

/// The start that the keys of one folder share, whatever their identity.
std::string_view folder_of_key(std::string_view key) {
  return key.substr(0, key.find('\0') + 1);
}

std::size_t shard_of_key(std::string_view key) {
  return hash64(folder_of_key(key)) % RecentListings::kShards;
}

}  // namespace

Result<std::unique_ptr<ListingCache>> ListingCache::open(const Options& options) {
  std::unique_ptr<ListingCache> cache(new ListingCache(options));
  const auto close_file = [&recent = cache->recent_](const std::string& key) {
    recent.erase(shard_of_key(key), key);
  };
  cache->store_ = FL_TRY(ListingStore::open({.path = options.path,
                                             .disk_bytes = options.disk_bytes,
                                             .disk = options.disk,
                                             .on_file_evicted = close_file}));
  return cache;
}

ListingCache::ListingCache(const Options& options)
    : memory_limit_(options.memory_bytes), clock_(*options.clock), recent_(options.memory_bytes) {}

TimedListing ListingCache::find(const SourceIdentity& identity, std::string_view prefix, const void* viewer) {
  return find_key(listing_key(identity, prefix), viewer);
}

TimedListing ListingCache::find_probe(const SourceIdentity& identity, std::string_view prefix,
                                      std::string_view name) {
  return find_key(probe_key(listing_key(identity, prefix), name), nullptr);
}

TimedListing ListingCache::find_key(const std::string& key, const void* viewer) {
  const std::size_t number = shard_of_key(key);
  TimedListing listed = find_stored(number, key);
  Shard& shard = shards_[number];
  if (!shard.has_writes) {
    return listed;
  }
  const MutexLock lock(shard.writes_mutex);
  if (const LastWrite* write = shard.writes.find(folder_of_key(key))) {
    const WallTime written = write->writer == viewer ? write->others_time : write->time;
    listed.time = listed.time <= written && written <= clock_.wall_now() ? WallTime() : listed.time;
  }
  return listed;
}

TimedListing ListingCache::find_stored(std::size_t shard, const std::string& key) {
  const auto is_usable = [](const TimedListing& found) {
    return found.listing && !found.listing->is_damaged();
  };
  if (TimedListing listed = recent_.find(shard, key); is_usable(listed)) {
    return listed;
  }
  const MutexLock disk_lock(shards_[shard].disk_mutex);
  TimedListing listed = recent_.find(shard, key);
  if (is_usable(listed)) {
    return listed;
  }
  if (listed.listing) {
    recent_.erase(shard, key);
  }
  listed = store_->load(key);
  if (listed.listing) {
    recent_.put(shard, key, listed);
  }
  return listed;
}

std::shared_ptr<const Listing> ListingCache::put(const SourceIdentity& identity, std::string_view prefix,
                                                 const TimedListing& listed) {
  const std::string key = listing_key(identity, prefix);
  std::shared_ptr<const Listing> stored = put_key(key, listed);
  // Only names in a folder of several pages are probed.
  if (listed.listing->size() > kPageSize) {
    erase_probes(key, listed.time);
  }
  return stored;
}

void ListingCache::put_probe(const SourceIdentity& identity, std::string_view prefix, std::string_view name,
                             const TimedListing& probed) {
  put_key(probe_key(listing_key(identity, prefix), name), probed);
}

std::shared_ptr<const Listing> ListingCache::put_key(const std::string& key, TimedListing listed) {
  const std::size_t shard = shard_of_key(key);
  const MutexLock disk_lock(shards_[shard].disk_mutex);
  if (const WallTime old = recent_.find(shard, key).time; old > listed.time && old < clock_.wall_now()) {
    return listed.listing;
  }
  if (covered_by_expiry(key, listed.time)) {
    listed.time = {};
  }
  listed.listing = store_->save(key, listed);
  recent_.put(shard, key, listed);
  return listed.listing;
}

void ListingCache::erase(const SourceIdentity& identity, std::string_view prefix) {
  const std::string key = listing_key(identity, prefix);
  erase_probes(key, WallTime::max());
  const std::size_t shard = shard_of_key(key);
  const MutexLock disk_lock(shards_[shard].disk_mutex);
  store_->erase(key);
  recent_.erase(shard, key);
}

void ListingCache::erase_probes(const std::string& key, WallTime older_than) {
  const std::size_t shard = shard_of_key(key);
  const std::string key_prefix = probe_key(key, "");
  const MutexLock disk_lock(shards_[shard].disk_mutex);
  store_->erase_older(key_prefix, older_than);
  recent_.erase_if(shard, key_prefix,
                   [&](std::string_view, const TimedListing& probed) { return probed.time < older_than; });
}

void ListingCache::record_write(std::string_view origin, std::string_view prefix, const void* writer) {
  std::string folder = listing_key_prefix(origin, prefix, Scope::folder);
  LastWrite write{.time = clock_.wall_now(), .writer = writer};
  Shard& shard = shards_[shard_of_key(folder)];
  const MutexLock lock(shard.writes_mutex);
  if (const LastWrite* last = shard.writes.find(folder)) {
    write.others_time = last->writer == writer ? last->others_time : last->time;
  }
  shard.writes.put(std::move(folder), write);
  shard.has_writes = true;
}

WallTime ListingCache::last_change(std::string_view origin, std::string_view prefix) {
  const std::string folder = listing_key_prefix(origin, prefix, Scope::folder);
  WallTime last;
  {
    Shard& shard = shards_[shard_of_key(folder)];
    const MutexLock lock(shard.writes_mutex);
    if (const LastWrite* write = shard.writes.find(folder)) {
      last = write->time;
    }
  }
  const MutexLock lock(expiries_mutex_);
  for (const Expiry& expiry : expiries_) {
    last = folder.starts_with(expiry.key_prefix) ? std::max(last, expiry.time) : last;
  }
  return std::max(last, expiries_known_since_);
}

void ListingCache::expire(std::string_view origin, std::string_view prefix, Scope scope) {
  const std::string key_prefix = listing_key_prefix(origin, prefix, scope);
  {
    const MutexLock lock(expiries_mutex_);
    expiries_.push_back({.key_prefix = key_prefix, .time = clock_.wall_now()});
    if (expiries_.size() > kMaxExpiries) {
      expiries_known_since_ = expiries_.front().time;
      expiries_.pop_front();
    }
  }
  const std::size_t first = scope == Scope::folder ? shard_of_key(key_prefix) : 0;
  const std::size_t end = scope == Scope::folder ? first + 1 : shards_.size();
  // The lock waits for a `put` that began too early to see the expiry, so that the scan finds its listing.
  for (std::size_t shard = first; shard < end; ++shard) {
    const MutexLock disk_lock(shards_[shard].disk_mutex);
    recent_.expire(shard, key_prefix);
  }
  // A listing may have been loaded since then.
  store_->for_each_unexpired(key_prefix, [&](const std::string& key) {
    const std::size_t shard = shard_of_key(key);
    const MutexLock disk_lock(shards_[shard].disk_mutex);
    store_->expire(key);
    recent_.expire(shard, key);
  });
}

bool ListingCache::covered_by_expiry(std::string_view key, WallTime time) {
  // An expiry in the future was recorded before the clock was set back, and is ignored.
  const WallTime now = clock_.wall_now();
  const auto applies = [&](WallTime expired) { return time <= expired && expired <= now; };
  const MutexLock lock(expiries_mutex_);
  return applies(expiries_known_since_) || std::ranges::any_of(expiries_, [&](const Expiry& expiry) {
           return applies(expiry.time) && key.starts_with(expiry.key_prefix);
         });
}

}  // namespace feedline
