// The part of DiskCache that evicts. EvictionPolicy chooses the victims.
#include "disk_cache/disk_cache.h"

namespace feedline {
namespace {

/// Eviction goes a little further than it must, so that it doesn't run for every write.
constexpr std::uint64_t kBatchShare = 128;
constexpr std::uint64_t kMaxBatchBytes = 32 * kMiB;

/// A unit whose files are in use, for example by the kernel, becomes a candidate again after this delay.
constexpr Duration kInUseRecheck = 1s;

/// Files of at least this size are closed after the lock is released. A smaller one is freed in about a
/// millisecond. Each file that waits takes a descriptor, so their number is limited.
constexpr std::uint64_t kSlowToFreeBytes = 8 * kMiB;
constexpr std::size_t kMaxFilesToFree = 256;

}  // namespace

DiskSpace::ReservationPtr DiskCache::reserve(std::uint64_t bytes, const AdmissionOptions& admission) {
  const RecordsLock lock(*this);
  if (space_.shortfall(bytes) > 0 && bytes <= space_.usable_bytes()) {
    const std::uint64_t batch = bytes + std::min(space_.capacity() / kBatchShare, kMaxBatchBytes);
    if (admission.is_copy) {
      evict_for_copy(batch, admission);
    } else {
      evict_for(batch, admission);
    }
  }
  return space_.try_reserve(bytes, admission);
}

void DiskCache::evict_for(std::uint64_t bytes, const AdmissionOptions& admission) {
  evict_copies("", bytes);
  evict_until_fit(bytes, {.protected_prefix = admission.protected_prefix,
                          .may_evict_active = admission.may_evict_active});
}

void DiskCache::evict_until_fit(std::uint64_t bytes, const EvictionPolicy::VictimFilter& filter) {
  while (space_.shortfall(bytes) > 0) {
    const auto units = eviction_policy_.victims(filter);
    for (const std::string& unit : units) {
      evict_from_unit(unit, space_.shortfall(bytes));
      if (space_.shortfall(bytes) == 0) {
        return;
      }
    }
    if (units.empty()) {
      return;
    }
  }
}

void DiskCache::evict_from_unit(const std::string& unit, std::uint64_t bytes) {
  std::uint64_t freed = 0;
  WallTime protected_until = WallTime::max();
  Holes holes;
  index_.for_each(unit, [&](const std::string& key, const CacheRecord& record) FL_REQUIRES(mutex_) {
    if (record.is_pinned()) {
      protected_until = std::min(protected_until, record.pinned_until);
    } else if (is_in_use(record.file)) {
      protected_until = std::min(protected_until, WallClock::now() + kInUseRecheck);
    } else {
      replace(key, record, std::nullopt, holes);
      freed += record.cached_bytes;
    }
    return freed <= bytes;
  });
  punch_holes(holes);
  // If the whole unit was scanned, nothing evictable is left in it, so it must not be chosen again at once.
  if (freed <= bytes && protected_until == WallTime::max()) {
    index_.erase_unit(unit);
  } else if (freed <= bytes) {
    eviction_policy_.defer(unit, protected_until);
  }
}

bool DiskCache::is_in_use(FileId file) const {
  const auto reference = files_in_use_.find(file);
  return reference != files_in_use_.end() && !reference->second.expired();
}

std::uint64_t DiskCache::evict(const std::string& origin, const std::string& path) {
  std::vector<std::string> prefixes = {record_prefix_of_folder(origin, as_prefix(path))};
  if (!path.empty()) {
    prefixes.insert(prefixes.end(), {plain_record_key(origin, path), huge_record_prefix(origin, path)});
  }
  std::uint64_t freed = 0;
  Holes holes;
  for (const std::string& prefix : prefixes) {
    // The lock is taken per record, so that other datasets are cached meanwhile.
    index_.for_each(prefix, [&](const std::string& key, const CacheRecord&) {
      const RecordsLock lock(*this);
      const std::optional<CacheRecord> record = index_.find(key);
      freed += record ? record->cached_bytes : 0;
      replace(key, record, std::nullopt, holes);
      return true;
    });
  }
  const RecordsLock lock(*this);
  punch_holes(holes);
  return freed;
}

void DiskCache::mark_idle(const std::string& origin, const std::string& prefix) {
  eviction_policy_.mark_idle(record_prefix_of_folder(origin, prefix));
}

void DiskCache::replace(const std::string& key, const std::optional<CacheRecord>& old,
                        const std::optional<CacheRecord>& record, Holes& holes) {
  const bool orphaned = index_.replace(key, old, record);
  if (old && orphaned) {
    remove_file(old->file);
    holes.erase(holes.lower_bound({old->file, 0}), holes.upper_bound({old->file, UINT64_MAX}));
  } else if (old && old->file != 0 && old->is_packed()) {
    holes[{old->file, old->position}] = old->size;
  }
}

void DiskCache::replace_and_free(const std::string& key, const std::optional<CacheRecord>& old,
                                 const std::optional<CacheRecord>& record) {
  Holes holes;
  replace(key, old, record, holes);
  punch_holes(holes);
}

void DiskCache::remove_file(FileId id) {
  DataFolder::SharedFd file = files_.remove(id);
  if (file && size_of(*file) >= kSlowToFreeBytes && removed_.size() < kMaxFilesToFree) {
    removed_.push_back(std::move(file));
  }
}

void DiskCache::punch_holes(const Holes& holes) {
  for (auto hole = holes.begin(); hole != holes.end();) {
    const auto [file, start] = hole->first;
    std::uint64_t end = start;
    for (; hole != holes.end() && hole->first == std::pair(file, end); ++hole) {
      end += hole->second;
    }
    files_.punch_hole(file, start, end - start);
  }
}

void DiskCache::maintain() {
  recount();
  const RecordsLock lock(*this);
  std::erase_if(files_in_use_, [](const auto& reference) { return reference.second.expired(); });
  // The capacity is exceeded if it was lowered, or if the listing cache has grown.
  if (space_.excess() > 0) {
    evict_for(0, {.may_evict_active = true});
  }
}

}  // namespace feedline
