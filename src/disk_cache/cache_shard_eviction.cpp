// The part of CacheShard that removes records and frees their disk space. Evictor says which.
#include "disk_cache/cache_shard.h"

namespace feedline {
namespace {

/// A unit whose files are in use, for example by the kernel, becomes a candidate again after this delay.
constexpr Duration kInUseRecheck = 1s;

/// A pin may last until WallTime::max(), which in an Eviction would mean that nothing is protected.
constexpr Duration kPinnedRecheck = 24h;

}  // namespace

CacheShard::Eviction CacheShard::evict_from_unit(const std::string& unit, std::uint64_t bytes,
                                                 const AnnouncedObjects* spared) {
  std::uint64_t freed = 0;
  bool has_spared = false;
  WallTime protected_until = WallTime::max();
  Garbage garbage(*this);
  const auto evict = [&](const std::string& key) {
    const MutexLock lock(mutex_);
    const std::optional<CacheRecord> record = index_.find(key);
    if (record && (record->is_pinned() || is_in_use(record->file))) {
      protected_until = std::min(protected_until, WallClock::now() + kInUseRecheck);
    } else if (record) {
      replace(key, record, std::nullopt, garbage);
      freed += record->cached_bytes;
    }
  };
  // The index is read without the lock, which is then taken for each record.
  index_.for_each(unit, [&](const std::string& key, const CacheRecord& record) {
    if (record.is_pinned()) {
      protected_until = std::min({protected_until, record.pinned_until, WallClock::now() + kPinnedRecheck});
    } else if (spared != nullptr && spared->contains(key)) {
      has_spared = true;
    } else {
      evict(key);
      garbage.remove_files();
    }
    return freed <= bytes;
  });
  if (freed > bytes) {
    return {.bytes = freed};
  }
  if (has_spared) {
    return {.bytes = freed, .has_spared = true};
  }
  // A unit with no records must not be chosen again, even if its sum is wrong because rows were lost.
  if (protected_until == WallTime::max()) {
    const MutexLock lock(mutex_);
    if (!index_.has_records(unit)) {
      index_.erase_unit(unit);
    }
  }
  return {.bytes = freed, .exhausted_until = protected_until};
}

std::pair<std::uint64_t, std::uint64_t> CacheShard::usage_of(const std::string& prefix) {
  std::uint64_t cached = 0;
  std::uint64_t pinned = 0;
  index_.for_each(prefix, [&](const std::string&, const CacheRecord& record) {
    cached += record.cached_bytes;
    pinned += record.is_pinned() ? record.cached_bytes : 0;
    return true;
  });
  return {cached, pinned};
}

std::uint64_t CacheShard::evict_all(const std::string& prefix) {
  std::uint64_t freed = 0;
  Garbage garbage(*this);
  index_.for_each(prefix, [&](const std::string& key, const CacheRecord&) {
    garbage.remove_files();
    const MutexLock lock(mutex_);
    const std::optional<CacheRecord> record = index_.find(key);
    freed += record ? record->cached_bytes : 0;
    replace(key, record, std::nullopt, garbage);
    return true;
  });
  return freed;
}

bool CacheShard::is_in_use(FileId file) const {
  const auto reference = files_in_use_.find(file);
  return reference != files_in_use_.end() && !reference->second.expired();
}

void CacheShard::replace(const std::string& key, const std::optional<CacheRecord>& old,
                         const std::optional<CacheRecord>& record, Garbage& garbage,
                         const CacheIndex::Written& written) {
  const std::optional<std::uint64_t> released = index_.replace(key, old, record, written);
  if (old && released) {
    garbage.add_file(old->file, *released);
  } else if (old && old->file != 0 && old->is_packed()) {
    garbage.add_range(*old);
  }
}

void CacheShard::punch_holes(std::span<const DataFolder::FileRange> ranges) {
  const std::uint64_t freed = files_.punch_holes(ranges);
  if (freed == 0) {
    return;
  }
  const MutexLock lock(mutex_);
  if (const std::optional<FileUsage> usage = index_.find_file(ranges.front().file)) {
    index_.set_disk_bytes(ranges.front().file, usage->disk_bytes - std::min(usage->disk_bytes, freed));
  }
}

void CacheShard::Garbage::add_file(FileId id, std::uint64_t disk_bytes) {
  files_.push_back(LooseFile(shard_, id, disk_bytes));
  holes_.erase(holes_.lower_bound({id, 0}), holes_.upper_bound({id, UINT64_MAX}));
}

CacheShard::Garbage::~Garbage() {
  remove_files();
  for (auto hole = holes_.begin(); hole != holes_.end();) {
    const FileId file = hole->first.first;
    std::vector<DataFolder::FileRange> ranges;  // Adjacent ranges are freed together.
    for (; hole != holes_.end() && hole->first.first == file; ++hole) {
      if (ranges.empty() || ranges.back().offset + ranges.back().length != hole->first.second) {
        ranges.push_back({.file = file, .offset = hole->first.second, .length = 0});
      }
      ranges.back().length += hole->second;
    }
    const MutexLock write_lock(shard_.files_.write_mutex(file));
    shard_.punch_holes(ranges);
  }
}

}  // namespace feedline
