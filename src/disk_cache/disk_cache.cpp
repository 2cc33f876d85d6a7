// DiskCache's start, its reads and its statistics. disk_cache_changes.cpp has what changes records.
#include "disk_cache/disk_cache.h"

#include <ranges>

#include "disk_cache/evictor.h"

namespace feedline {

DiskCache::DiskCache(const Options& options) : folder_(options.folder), disk_io_(*options.disk) {}
DiskCache::~DiskCache() = default;

Result<std::unique_ptr<DiskCache>> DiskCache::open(Options options) {
  std::unique_ptr<DiskCache> cache(new DiskCache(options));
  cache->eviction_policy_ = std::make_unique<EvictionPolicy>(options.capacity);
  options.other_folders.insert(options.other_folders.begin(), options.folder);
  cache->disks_ = FL_TRY(DiskSet::open({.eviction_policy = *cache->eviction_policy_,
                                        .replacement_callbacks = cache->replacement_callbacks_,
                                        .disk_io = *options.disk,
                                        .cores = options.cores},
                                       {.folders = std::move(options.other_folders),
                                        .capacity = options.capacity,
                                        .max_open_files = options.max_open_files}));
  DiskSet& disks = *cache->disks_;
  const std::uint64_t capacity =
      options.capacity > 0 ? options.capacity : (disks.room() + options.other_bytes_at_start) / 2;
  cache->eviction_policy_->set_capacity(capacity);
  cache->space_ =
      std::make_unique<DiskSpace>(capacity, [&disks, other_bytes = std::move(options.other_bytes)] {
        std::uint64_t used = other_bytes();
        for (const CacheShard* shard : disks.all_shards()) {
          used += shard->disk_bytes();
        }
        return used;
      });
  cache->tenants_ = std::make_unique<TenantAccounts>(options.tenant_quotas, cache->space_->capacity());
  disks.start_maintenance();
  cache->evictor_ = std::make_unique<Evictor>(disks, *cache->eviction_policy_, *cache->space_,
                                              cache->announced_, *cache->tenants_);
  return cache;
}

std::optional<DiskCache::Found> DiskCache::look_up(const KeyedObject& keyed) {
  for (CacheShard* shard : disks_->shards_for(keyed.object)) {
    if (std::optional<CacheRecord> record = shard->find(keyed)) {
      return Found{.shard = shard, .record = *std::move(record)};
    }
  }
  return std::nullopt;
}

DiskCache::ReadResult DiskCache::read(const Object& object, PrincipalId principal, std::uint64_t offset,
                                      std::span<char> out) {
  const KeyedObject keyed(object);
  const std::optional<Found> found = look_up(keyed);
  return found ? found->shard->read(keyed, found->record, principal, offset, out) : ReadResult::miss;
}

std::optional<CacheRecord> DiskCache::find(const Object& object) {
  return look_up(KeyedObject(object)).transform([](Found found) { return std::move(found.record); });
}

bool DiskCache::contains(const Object& object, std::uint64_t chunk) {
  return contains(object, ChunkRange{.first = chunk, .count = 1});
}

bool DiskCache::contains(const Object& object, ChunkRange range) {
  const std::optional<Found> found = look_up(KeyedObject(object));
  return std::ranges::all_of(
      std::views::iota(range.first, range.first + range.count),
      [&](std::uint64_t chunk) { return found && found->shard->contains(found->record, chunk); });
}

std::optional<DiskCache::ChunkLocation> DiskCache::locate(const Object& object, std::uint64_t chunk) {
  std::optional<Found> found = look_up(KeyedObject(object));
  return found ? found->shard->locate(std::move(found->record), chunk) : std::nullopt;
}

void DiskCache::drop_page_cache(const Object& object, std::uint64_t chunk) {
  if (const std::optional<Found> found = look_up(KeyedObject(object))) {
    found->shard->drop_page_cache(found->record, chunk);
  }
}

bool DiskCache::verify(const Object& object, const Cancel& cancel) {
  const KeyedObject keyed(object);
  const std::optional<Found> found = look_up(keyed);
  return found && found->shard->verify(keyed, cancel);
}

DataFolder::SharedFd DiskCache::open_verified_file(const Object& object, PrincipalId principal) {
  const KeyedObject keyed(object);
  const std::optional<Found> found = look_up(keyed);
  return found && std::ranges::contains(found->record.principals, principal)
             ? found->shard->open_verified_file(keyed, found->record)
             : nullptr;
}

DataFolder::SharedFd DiskCache::retain_file(const Object& object) {
  const KeyedObject keyed(object);
  const std::optional<Found> found = look_up(keyed);
  return found ? found->shard->retain_file(keyed, found->record) : nullptr;
}

std::optional<Object> DiskCache::find_local_object(const std::string& origin, const std::string& key) {
  Object object{.origin = origin, .key = key, .size = UINT64_MAX};  // A large object may lie on any disk.
  for (CacheShard* shard : disks_->shards_for(object)) {
    object.size = shard->find_complete_size(object);
    if (object.size > 0 && find(object)) {
      return object;
    }
  }
  return std::nullopt;
}

void DiskCache::record_read(const Object& object, std::uint64_t missed_bytes, TenantAccount* tenant) {
  eviction_policy_->record_read(eviction_unit_of(record_key(object)), missed_bytes, tenant);
}

void DiskCache::for_each_replicated(const std::function<bool(const ReplicatedObject&)>& visit) {
  for (CacheShard* shard : disks_->all_shards()) {
    if (shard->id().is_on(disks_->working_disks()) && !shard->for_each_replicated(visit)) {
      return;
    }
  }
}

std::size_t DiskCache::disk_count() const {
  return disks_->size();
}

DiskCache::Totals DiskCache::totals() const {
  Totals totals{.capacity = space_->capacity(), .used = space_->used()};
  for (const CacheShard* shard : disks_->all_shards()) {
    totals.pinned += shard->pinned_bytes();
  }
  return totals;
}

std::vector<DiskCache::DiskUsage> DiskCache::disks() {
  std::vector<DiskUsage> usages;
  for (DiskSet::DiskReport& disk : disks_->report()) {
    usages.push_back(
        {.folder = std::move(disk.folder), .bytes = disk.used_bytes, .problem = std::move(disk.problem)});
  }
  return usages;
}

const std::vector<std::string>& DiskCache::notices() const {
  return disks_->notices();
}

std::uint64_t DiskCache::removals() const {
  std::uint64_t count = 0;
  for (const CacheShard* shard : disks_->all_shards()) {
    count += shard->removals();
  }
  return count;
}

std::vector<DiskCache::UnitUsage> DiskCache::largest_units(std::size_t count) {
  std::multimap<std::uint64_t, std::string, std::greater<>> units;
  eviction_policy_->for_each([&](const std::string& unit, std::uint64_t bytes) {
    if (units.size() < count || (count > 0 && bytes > units.rbegin()->first)) {
      units.emplace(bytes, unit);
    }
    if (units.size() > count) {
      units.erase(std::prev(units.end()));
    }
  });
  std::vector<UnitUsage> usages;
  usages.reserve(units.size());
  for (const auto& [bytes, unit] : units) {
    usages.push_back({.name = display_name_of_unit(unit), .bytes = bytes});
  }
  return usages;
}

}  // namespace feedline
