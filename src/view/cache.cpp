#include "view/cache.h"

namespace feedline {
namespace {

/// A listed name takes about 80 bytes, so this share of the disk lists many times more objects than the rest
/// of the disk can cache.
constexpr std::uint64_t kCatalogShare = 8;

/// The recording of a large start takes about 100 KiB.
constexpr std::uint64_t kRecordingsShare = 64;
constexpr std::uint64_t kMaxRecordingsBytes = 64 * kMiB;

/// Under `--max-bandwidth`, a window is what passes in a second if a small request has this size. Further
/// requests would only wait, and a reader's would wait behind them.
constexpr std::uint64_t kSmallRequestBytes = 32 * kKiB;
constexpr std::uint64_t kMinPacedWindow = 2 * kLargeRequestWeight;

Limits limits_for(const Cache::Options& options) {
  Limits limits = Limits::for_machine(read_machine_size(), options.memory);
  if (options.max_bandwidth > 0) {
    const std::uint64_t paced = std::max(options.max_bandwidth / kSmallRequestBytes, kMinPacedWindow);
    limits.max_window = static_cast<unsigned>(std::min<std::uint64_t>(limits.max_window, paced));
    limits.initial_window = std::min(limits.initial_window, limits.max_window);
  }
  return limits;
}

/// What the main folder holds beside cached objects. The disk cache knows their size without a scan.
std::uint64_t bytes_beside_objects(const std::string& folder) {
  std::uint64_t bytes = disk_bytes_of(folder + "/catalog.db") + disk_bytes_of(folder + "/catalog.db-wal");
  for (const char* subfolder :
       {"/catalog.pages", "/unsent", "/parts", "/volumes", "/recordings", "/scratch"}) {
    bytes += disk_bytes_beneath(folder + subfolder);
  }
  return bytes;
}

}  // namespace

Cache::Cache(const Options& options)
    : folder_(options.folder),
      keep_free_(options.keep_free),
      disk_io_(*options.disk),
      clock_(*options.clock),
      limits_(limits_for(options)),
      bandwidth_(options.max_bandwidth),
      access_hints_(clock_),
      source_state_{.spools = {folder_, [this](std::uint64_t bytes) -> std::shared_ptr<void> {
                                 return disk_cache_->reserve(bytes, {.may_evict_active = true});
                               }}} {}

Result<std::unique_ptr<Cache>> Cache::open(const Options& options) {
  std::unique_ptr<Cache> cache(new Cache(options));
  const auto other_bytes = [self = cache.get()] {
    return (self->has_listings_ ? self->listings_->disk_bytes() + self->recordings_->disk_bytes() : 0) +
           self->counters_.staged_bytes + self->counters_.scratch_bytes + self->counters_.volume_bytes;
  };
  // The disk cache comes first, since it locks the folders and works out the default capacity.
  cache->disk_cache_ = FL_TRY(DiskCache::open(
      {.folder = options.folder,
       .capacity = options.capacity,
       .other_bytes = other_bytes,
       .disk = options.disk,
       .other_folders = options.other_folders,
       .other_bytes_at_start = options.capacity > 0 ? 0 : bytes_beside_objects(options.folder),
       .cores = cache->limits_.cores,
       .max_open_files = cache->limits_.open_files,
       .tenant_quotas = options.tenant_quotas}));
  const std::uint64_t capacity = cache->disk_cache_->totals().capacity;
  cache->listings_ = FL_TRY(ListingCache::open({.path = options.folder + "/catalog.db",
                                                .memory_bytes = cache->limits_.listing_bytes,
                                                .disk_bytes = capacity / kCatalogShare,
                                                .disk = options.disk,
                                                .clock = options.clock}));
  cache->recordings_ = std::make_unique<replay::RecordingStore>(
      options.folder + "/recordings", std::min(capacity / kRecordingsShare, kMaxRecordingsBytes));
  cache->has_listings_ = true;
  cache->hashes_ = std::make_unique<HashChecker>(*cache->disk_cache_);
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

void Cache::trim() {
  access_hints_.close_expired();
  fetch_resources_->trim();
  if (keep_free_ > 0) {
    disk_cache_->keep_free(keep_free_);
  }
}

void Cache::flush() {
  fetch_resources_->drain_writes();
  listings_->flush();
  disk_cache_->flush();
}

}  // namespace feedline
