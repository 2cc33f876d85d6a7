#include "view/cache.h"

#include <filesystem>

namespace feedline {
namespace {

/// A listed name takes about 80 bytes, so this share of the disk lists many times more objects than the rest
/// of the disk can cache.
constexpr std::uint64_t kCatalogShare = 8;

Result<std::uint64_t> half_of_the_disk(const std::string& folder) {
  std::error_code error;
  const std::uint64_t free = std::filesystem::space(folder, error).available;
  if (error) {
    return fail_system(error.value(), "cannot measure " + folder);
  }
  return (free + disk_bytes_beneath(folder, Cache::kSnapshotsFolder)) / 2;
}

}  // namespace

Cache::Cache(const Options& options)
    : folder_(options.folder),
      disk_io_(*options.disk),
      clock_(*options.clock),
      limits_(Limits::for_machine(read_machine_size(), options.memory)),
      bandwidth_(options.max_bandwidth),
      spools_(folder_, [this](std::uint64_t bytes) -> std::shared_ptr<void> {
        return disk_cache_->reserve(bytes, {.may_evict_active = true});
      }) {}

Result<std::unique_ptr<Cache>> Cache::open(const Options& options) {
  std::unique_ptr<Cache> cache(new Cache(options));
  FL_TRY(make_private_folder(options.folder));
  cache->folder_lock_ = FL_TRY(lock_file(options.folder + "/lock"));
  const std::uint64_t capacity =
      options.capacity > 0 ? options.capacity : FL_TRY(half_of_the_disk(options.folder));
  cache->listings_ = FL_TRY(ListingCache::open({.path = options.folder + "/catalog.db",
                                                .memory_bytes = cache->limits_.listing_bytes,
                                                .disk_bytes = capacity / kCatalogShare,
                                                .disk = options.disk,
                                                .clock = options.clock}));
  const auto other_bytes = [self = cache.get()] {
    return self->listings_->disk_bytes() + self->counters_.staged_bytes + self->counters_.volume_bytes;
  };
  cache->disk_cache_ = FL_TRY(DiskCache::open(
      {.folder = options.folder, .capacity = capacity, .other_bytes = other_bytes, .disk = options.disk}));
  cache->fetch_resources_ = std::make_unique<FetchResources>(
      FetchResources::Context{cache->limits_, *cache->disk_cache_, cache->bandwidth_, cache->counters_,
                              cache->meters_, cache->clock_});
  return cache;
}

std::uint64_t Cache::evict(const std::string& origin, const std::string& path) {
  fetch_resources_->erase_prefix(format_text("{}/{}", origin, path));
  return disk_cache_->evict(origin, path);
}

std::uint64_t Cache::room_for_pins() {
  const std::uint64_t taken = disk_cache_->totals().pinned + counters_.volume_bytes;
  return disk_cache_->usable_bytes() - std::min(disk_cache_->usable_bytes(), taken);
}

void Cache::refresh(const std::string& origin, const std::string& path) {
  listings_->expire(origin, as_prefix(path), ListingCache::Scope::tree);
  // The path may be new, and so may each folder above it.
  for (std::string_view folder = path; !folder.empty();) {
    folder = parent_prefix(folder);
    listings_->expire(origin, folder, ListingCache::Scope::folder);
  }
}

void Cache::flush() {
  fetch_resources_->drain_writes();
  listings_->flush();
  disk_cache_->flush();
}

}  // namespace feedline
