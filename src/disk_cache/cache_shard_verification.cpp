// The part of CacheShard that checks whole files, which the kernel may then read without Feedline.
//
// The index remembers the state in which a file was intact: its size, its ctime, and the ID of the machine's
// boot. Any write changes the ctime. A power cut can lose bytes and keep the ctime, but it changes the boot
// ID.
#include "base/fiber.h"
#include "base/packing.h"
#include "base/random.h"
#include "disk_cache/cache_shard.h"

namespace feedline {
namespace {

/// One core verifies a part of this size in about 10 ms, so a smaller file is not worth a second thread.
constexpr std::uint64_t kChunksPerVerifiedPart = 32;

/// That many cores hash faster than one disk reads.
constexpr unsigned kMaxVerifyingThreads = 8;

/// A ctime may come from a clock that advances only at the kernel's ticks, which are at most this far apart.
constexpr Duration kKernelTick = 10ms;

std::string verified_state(const std::string& change_stamp) {
  // Without a boot ID, a verification counts for this process only.
  static const std::string boot_id =
      read_file("/proc/sys/kernel/random/boot_id", kKiB).value_or(pack(random_id()));
  return change_stamp + boot_id;
}

/// Waits until any further write would change the file's ctime.
void wait_for_next_tick(std::string_view change_stamp) {
  change_stamp.remove_prefix(sizeof(std::uint64_t));
  const Duration age = WallClock::now() - from_timespec(unpack<timespec>(change_stamp).value_or(timespec{}));
  if (age < kKernelTick) {
    sleep_until(SteadyClock::now() + kKernelTick);
  }
}

}  // namespace

bool CacheShard::verify(const KeyedObject& keyed, const Cancel& cancel) {
  const auto leader = verifications_.lead(keyed.key, cancel);
  const std::optional<CacheRecord> record = leader ? find(keyed) : std::nullopt;
  if (!record || record->is_packed() || record->cached_bytes < record->size) {
    return false;
  }
  const DataFolder::SharedFd file = files_.open(record->file).value_or(nullptr);
  const std::string stamp = file ? change_stamp_of(*file) : "";
  if (!stamp.starts_with(bytes_of(record->size))) {
    discard_damaged(keyed, *record, std::nullopt, {.message = "its file is gone, or has another size"});
    return false;
  }
  if (index_.find_verified(record->file) == verified_state(stamp)) {
    return true;
  }
  wait_for_next_tick(stamp);
  if (!verify_chunks(keyed, *record, cancel)) {
    return false;
  }
  const MutexLock lock(mutex_);
  const std::optional<CacheRecord> current = find(keyed);
  if (!current || current->file != record->file || current->cached_bytes < current->size) {
    return false;
  }
  index_.set_verified(record->file, verified_state(stamp));
  return true;
}

bool CacheShard::verify_chunks(const KeyedObject& keyed, const CacheRecord& record, const Cancel& cancel) {
  const Object& object = keyed.object;
  std::atomic<bool> is_intact = true;
  const auto verify_part = [&](std::size_t part) -> Result<> {
    const ChunkRange range =
        object.clamped({.first = part * kChunksPerVerifiedPart, .count = kChunksPerVerifiedPart});
    const auto buffer = std::make_unique_for_overwrite<char[]>(kChunkBytes);
    for (std::uint64_t chunk = range.first; chunk < range.first + range.count; ++chunk) {
      const std::optional<Checksums> checksums = index_.find_chunk(record.file, chunk);
      if (!checksums || cancel()) {
        return cancelled();
      }
      const Result<> read =
          read_chunk(record, *checksums, chunk * kChunkBytes, {buffer.get(), object.bytes_in(chunk)});
      if (!read) {
        discard_damaged(keyed, record, chunk, read.error());
        is_intact = false;
      }
    }
    return {};
  };
  const BlockingCall blocking;
  return parallel_for(divide_up(object.chunks(), kChunksPerVerifiedPart),
                      std::min(shared_.cores, kMaxVerifyingThreads), verify_part) &&
         is_intact;
}

DataFolder::SharedFd CacheShard::open_verified_file(const KeyedObject& keyed, const CacheRecord& record) {
  if (record.is_packed() || index_.find_verified(record.file).empty()) {
    return nullptr;
  }
  // Once the file is retained no chunk is dropped, so the state is compared afterwards.
  DataFolder::SharedFd file = retain_file(keyed, record);
  return file && index_.find_verified(record.file) == verified_state(change_stamp_of(*file)) ? file : nullptr;
}

DataFolder::SharedFd CacheShard::retain_file(const KeyedObject& keyed, const CacheRecord& record) {
  const DataFolder::SharedFd file = files_.open(record.file).value_or(nullptr);
  const MutexLock lock(mutex_);
  const std::optional<CacheRecord> current = find(keyed);
  return file && current && current->file == record.file ? mark_in_use(record.file, file) : nullptr;
}

DataFolder::SharedFd CacheShard::mark_in_use(FileId id, const DataFolder::SharedFd& file) {
  // The result has a reference count of its own, so that the cache of open files doesn't count as a use.
  DataFolder::SharedFd reference = files_in_use_[id].lock();
  if (!reference) {
    reference = DataFolder::SharedFd(std::make_shared<DataFolder::SharedFd>(file), file.get());
    files_in_use_[id] = reference;
  }
  return reference;
}

}  // namespace feedline
