// The part of DiskCache that finds damage and recovers from it.
#include <thread>

#include "base/log.h"
#include "base/packing.h"
#include "disk_cache/disk_cache.h"

namespace feedline {
namespace {

/// A small index is recounted in one go, and one of a million records in about ten seconds.
constexpr int kRecountStepsAtOnce = 32;

/// Lets other threads take the lock between two steps of a recount.
constexpr Duration kRecountPause = 200us;

}  // namespace

bool DiskCache::verify(const Object& object, const Cancel& cancel) {
  const auto leader = verifications_.lead(object.id(), cancel);
  const std::optional<CacheRecord> record = leader ? find(object) : std::nullopt;
  if (!record || record->is_packed() || record->cached_bytes < record->size) {
    return false;
  }
  const DataFolder::SharedFd file = files_.open(record->file).value_or(nullptr);
  const std::string stamp = file ? change_stamp_of(*file) : "";
  {
    const MutexLock lock(mutex_);
    if (const std::string* known = verified_.find(bytes_of(record->file));
        known != nullptr && *known == stamp) {
      return true;
    }
  }
  if (!stamp.starts_with(bytes_of(object.size))) {
    discard_damaged(object, *record, std::nullopt, {.message = "its file is gone, or has another size"});
    return false;
  }
  bool intact = true;
  std::vector<char> buffer(kChunkBytes);
  for (std::uint64_t chunk = 0; chunk < object.chunks(); ++chunk) {
    const std::optional<Checksums> checksums = index_.find_chunk(record->file, chunk);
    if (!checksums || cancel()) {
      return false;
    }
    const Result<> read =
        read_chunk(*record, *checksums, chunk * kChunkBytes, std::span(buffer).first(object.bytes_in(chunk)));
    if (!read) {
      discard_damaged(object, *record, chunk, read.error());
      intact = false;
    }
  }
  if (intact) {
    const MutexLock lock(mutex_);
    verified_.put(pack(record->file), stamp);
  }
  return intact;
}

void DiskCache::discard_damaged(const Object& object, const CacheRecord& seen,
                                std::optional<std::uint64_t> chunk, const Error& damage) {
  const RecordsLock lock(*this);
  const std::optional<CacheRecord> record = find(object);
  if (!record || record->file != seen.file || record->position != seen.position ||
      (chunk && !contains(object, *chunk))) {
    return;  // It was evicted while it was being read.
  }
  log::warning("the cached copy of {} is damaged ({}), so it is fetched again", printable(object.key),
               damage.message);
  // Drop just the chunk if possible. A truncated file has lost more than this chunk, and a file that the
  // kernel reads directly must not be trusted again.
  const DataFolder::SharedFd file = files_.open(record->file).value_or(nullptr);
  if (chunk && !record->is_packed() && !is_in_use(record->file) && file &&
      size_of(*file) >= (*chunk * kChunkBytes) + object.bytes_in(*chunk)) {
    index_.drop_chunks(record_key(object), *record, {&*chunk, 1});
    verified_.erase(bytes_of(record->file));
    return;
  }
  replace_and_free(record_key(object), record, record->pin_only());
}

void DiskCache::recount() {
  for (int step = 0; step < kRecountStepsAtOnce && index_.database().is_healthy(); ++step) {
    std::this_thread::sleep_for(step > 0 ? kRecountPause : 0s);
    const RecordsLock lock(*this);
    if (!index_.needs_recount()) {
      return;
    }
    if (const auto referenced = index_.recount_step([this](FileId file) { return files_.has(file); })) {
      remove_files_except(*referenced);
    }
  }
}

void DiskCache::remove_files_except(const std::set<FileId>& referenced) {
  for (const FileId file : files_.ids()) {
    if (!referenced.contains(file) && !unfinished_files_.contains(file)) {
      index_.erase_chunks_of(file);
      remove_file(file);
    }
  }
}

}  // namespace feedline
