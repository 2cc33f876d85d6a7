#include "disk_cache/cache_disk.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <bit>

#include "base/fiber.h"

namespace feedline {
namespace {

/// Reads don't take a shard's lock, so one shard serves several cores. Each has a thread that commits its
/// index.
constexpr std::uint64_t kCoresPerShard = 4;
constexpr std::uint64_t kMinShards = 2;
constexpr std::uint64_t kMaxShards = 32;

/// A shard's index and its unfilled packs take a few MiB, so a small cache has one shard.
constexpr std::uint64_t kMinShardBytes = 512 * kMiB;

/// A large shard's background work takes this much of each round of maintenance, shared among a disk's
/// shards.
constexpr Duration kMaintenanceTime = 20ms;

/// A full disk counts as having room again once it takes a whole chunk.
constexpr std::uint64_t kProbeBytes = kChunkBytes;

std::uint64_t wanted_shard_count(unsigned cores, std::size_t disk_count, std::uint64_t disk_capacity) {
  const std::uint64_t in_all = std::clamp(cores / kCoresPerShard, kMinShards, kMaxShards);
  return std::min(std::bit_ceil(divide_up(in_all, disk_count)),
                  std::bit_floor(std::max<std::uint64_t>(disk_capacity / kMinShardBytes, 1)));
}

/// The shard counts that the folder's indexes allow, for a folder whose label says nothing about them.
std::uint64_t possible_shard_counts(const std::string& folder) {
  std::uint64_t counts = 0;
  for (std::uint64_t count = 1; count <= kMaxShards; count *= 2) {
    if (::access(CacheShard::index_path(folder, count / 2).c_str(), F_OK) == 0) {
      counts = (2 * count) - 1;
    }
  }
  return counts;
}

}  // namespace

Result<std::unique_ptr<CacheDisk>> CacheDisk::open(const CacheShard::Shared& shared, const Options& options) {
  std::unique_ptr<CacheDisk> disk(new CacheDisk(options.folder, shared.disk_io));
  FL_TRY(open_file(options.folder + "/lock", O_RDWR | O_CREAT));  // So that the next error is the lock's own.
  disk->lock_ = FL_TRY(lock_file(options.folder + "/lock").transform_error([](Error error) {
    error.kind = error.kind == ErrorKind::unavailable ? ErrorKind::exists : error.kind;
    return error;
  }));
  disk->label_ = FL_TRY(read_disk_label(options.folder)).value_or(DiskLabel());
  FL_TRY(disk->open_shards(shared, options));
  return disk;
}

Result<> CacheDisk::open_shards(const CacheShard::Shared& shared, const Options& options) {
  const std::uint64_t room = std::max(label_.weight, options.free_bytes);
  const std::uint64_t capacity = options.capacity > 0 ? options.capacity / options.disk_count : room / 2;
  if (const std::uint64_t possible = possible_shard_counts(folder_);
      std::bit_floor(possible) > std::bit_floor(label_.shard_counts)) {
    label_.shard_counts = possible;
  }
  const std::uint64_t count = std::max(std::bit_floor(label_.shard_counts),
                                       wanted_shard_count(shared.cores, options.disk_count, capacity));
  shards_.resize(count);
  FL_TRY(parallel_for(count, shared.cores, [&](std::size_t number) -> Result<> {
    shards_[number] = FL_TRY(CacheShard::open(
        shared, {.folder = folder_,
                 .id = {.disk = options.number, .number = static_cast<std::uint32_t>(number)},
                 .shards_on_disk = count,
                 .disk_capacity = capacity,
                 .max_open_files = options.max_open_files / count,
                 .on_fault = [this] { has_fault_ = true; }}));
    return {};
  }));
  const bool is_empty = std::ranges::all_of(shards_, &CacheShard::is_empty);
  label_.shard_counts = count | (is_empty ? 0 : label_.shard_counts);
  if (is_empty && label_.id == 0) {
    label_.first_epoch = UINT64_MAX;  // DiskSet lowers it to the epoch in which the disk joins.
  }
  return {};
}

void CacheDisk::add_shards_for(std::uint64_t hash, std::vector<CacheShard*>& shards) const {
  for (std::uint64_t count = shards_.size(); count > 0; count /= 2) {
    CacheShard* shard = shards_[hash % count].get();
    if ((label_.shard_counts & count) != 0 && (shards.empty() || shards.back() != shard)) {
      shards.push_back(shard);
    }
  }
}

void CacheDisk::maintain(bool only_small) {
  for (const std::unique_ptr<CacheShard>& shard : shards_) {
    const bool is_small = shard->is_small();
    if (only_small && !is_small) {
      continue;
    }
    shard->load_units();
    // The limit for a small shard only ends a recount that a failing index restarts again and again.
    const Instant deadline =
        SteadyClock::now() + (is_small ? Duration(1s) : kMaintenanceTime / std::ssize(shards_));
    while (shard->maintain() && SteadyClock::now() < deadline) {
    }
  }
}

Result<> CacheDisk::check_presence() const {
  struct stat named{};
  struct stat held{};
  if (::stat((folder_ + "/lock").c_str(), &named) != 0 && errno != ENOENT) {
    return fail_errno("cannot reach it");
  }
  if (::fstat(lock_.get(), &held) != 0 || named.st_dev != held.st_dev || named.st_ino != held.st_ino) {
    return fail(ErrorKind::not_found, "it was removed or unmounted. `feedline restart` opens it again");
  }
  return {};
}

Result<> CacheDisk::probe() const {
  FL_TRY(check_presence());
  const BlockingCall blocking;
  const std::string path = folder_ + "/probe";
  const Fd file = FL_TRY(open_file(path, O_WRONLY | O_CREAT));
  ::unlink(path.c_str());
  FL_TRY(disk_io_.write(file, std::string(kProbeBytes, '?'), 0));
  return disk_io_.sync(file);
}

std::uint64_t CacheDisk::disk_bytes() const {
  std::uint64_t bytes = 0;
  for (const std::unique_ptr<CacheShard>& shard : shards_) {
    bytes += shard->disk_bytes();
  }
  return bytes;
}

}  // namespace feedline
