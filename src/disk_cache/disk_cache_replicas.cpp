// The part of DiskCache that serves a cluster. A replica is a chunk group that this member is responsible
// for. A copy is one that another member is responsible for, and that is cached here only because it was read
// here.
//
// A record's `copies` tag has a bit for each chunk group. Copies are evicted before anything else, and a new
// copy evicts only what nobody reads. So a dataset that fits the cluster stays in it, however the members
// read it.

#include <algorithm>
#include <numeric>

#include "base/packing.h"
#include "disk_cache/disk_cache.h"

namespace feedline {
namespace {

using ClusterTag = CacheIndex::ClusterTag;

constexpr std::uint64_t kGroupsPerByte = 8;

/// A replica is evicted to make room for a copy only after nobody in the cluster has read it for this long.
constexpr Duration kAbandonedAfter = 10min;

/// A full cache is asked for space at each read, so after a failed search for space, copies are refused for
/// this long.
constexpr Duration kCopySearchPause = 250ms;

/// The start of a `replicas` tag. The origin, the principal and the key follow.
struct ReplicasHeader {
  std::uint16_t replicas;
  std::uint16_t origin_bytes;
  std::uint16_t principal_bytes;
};

/// These two give the position of a chunk's group in a `copies` tag.
unsigned bit_of(std::uint64_t chunk) {
  return 1U << (chunk / kChunksPerGroup % kGroupsPerByte);
}

std::size_t byte_of(std::uint64_t chunk) {
  return chunk / kChunksPerGroup / kGroupsPerByte;
}

}  // namespace

void DiskCache::mark_as_replica(const ReplicatedObject& replicated, std::uint64_t chunk) {
  const Object& object = replicated.object;
  pin(object, replicated.pinned_until);
  const std::string key = record_key(object);
  const MutexLock lock(mutex_);
  if (!find(object)) {
    return;
  }
  set_copy_bit(key, chunk, false);
  if (replicated.replicas > 1) {
    const ReplicasHeader header{.replicas = static_cast<std::uint16_t>(replicated.replicas),
                                .origin_bytes = static_cast<std::uint16_t>(object.origin.size()),
                                .principal_bytes = static_cast<std::uint16_t>(replicated.principal.size())};
    index_.set_tag(ClusterTag::replicas, key,
                   pack(header) + object.origin + replicated.principal + object.key);
  }
}

void DiskCache::mark_as_copy(const Object& object, std::uint64_t chunk) {
  const MutexLock lock(mutex_);
  if (find(object)) {
    set_copy_bit(record_key(object), chunk, true);
  }
}

void DiskCache::for_each_replicated(const std::function<bool(const ReplicatedObject&)>& visit) {
  index_.for_each_tag(ClusterTag::replicas, "", [&](const std::string& key, std::string_view tag) {
    const std::optional<CacheRecord> record = index_.find(key);
    const auto header = unpack<ReplicasHeader>(tag);
    if (!record || !header || tag.size() < std::size_t{header->origin_bytes} + header->principal_bytes) {
      return true;
    }
    return visit({.object = {.origin = std::string(tag.substr(0, header->origin_bytes)),
                             .key = std::string(tag.substr(header->origin_bytes + header->principal_bytes)),
                             .version = record->version,
                             .size = record->size},
                  .principal = std::string(tag.substr(header->origin_bytes, header->principal_bytes)),
                  .replicas = header->replicas,
                  .pinned_until = record->pinned_until});
  });
}

void DiskCache::set_copy_bit(const std::string& key, std::uint64_t chunk, bool is_copy) {
  const std::string before = index_.find_tag(ClusterTag::copies, key);
  std::string bits = before;
  bits.resize(std::max(bits.size(), byte_of(chunk) + 1));
  const unsigned others = static_cast<unsigned char>(bits[byte_of(chunk)]) & ~bit_of(chunk);
  bits[byte_of(chunk)] = static_cast<char>(others | (is_copy ? bit_of(chunk) : 0));
  bits.erase(bits.find_last_not_of('\0') + 1);
  if (bits != before) {
    index_.set_tag(ClusterTag::copies, key, std::move(bits));
  }
}

/// A pin applies to a whole record, but is meant for this member's replicas. So a pin protects no copy.
void DiskCache::evict_copies(const std::string& prefix, std::uint64_t bytes) {
  const std::uint64_t wanted = space_.shortfall(bytes);
  std::uint64_t freed = 0;
  Holes holes;
  const auto evict_copies_of = [&](const std::string& key, const std::string& bits) FL_REQUIRES(mutex_) {
    std::optional<CacheRecord> record = index_.find(key);
    if (!record) {
      index_.set_tag(ClusterTag::copies, key, "");
    } else if (record->is_packed()) {
      freed += record->cached_bytes;
      replace(key, record, std::nullopt, holes);
    } else if (!is_in_use(record->file)) {
      // Evict from the end of the object, since a reader that comes back begins at the start.
      for (std::uint64_t first = bits.size() * kGroupsPerByte * kChunksPerGroup;
           first > 0 && freed < wanted;) {
        first -= kChunksPerGroup;
        if ((static_cast<unsigned char>(bits[byte_of(first)]) & bit_of(first)) != 0) {
          freed += evict_chunk_group(key, *record, first);
        }
      }
      if (record->cached_bytes == 0 && !record->is_pinned()) {
        replace(key, record, std::nullopt, holes);
      }
    }
    return freed < wanted;
  };
  index_.for_each_tag(ClusterTag::copies, prefix, evict_copies_of);
  punch_holes(holes);
}

std::vector<std::uint64_t> DiskCache::chunks_in_group(FileId file, std::uint64_t chunk) {
  std::vector<std::uint64_t> chunks(kChunksPerGroup);
  std::ranges::iota(chunks, chunk - (chunk % kChunksPerGroup));
  std::erase_if(chunks, [&](std::uint64_t other) { return !index_.find_chunk(file, other); });
  return chunks;
}

std::uint64_t DiskCache::evict_chunk_group(const std::string& key, CacheRecord& record, std::uint64_t first) {
  const std::vector<std::uint64_t> chunks = chunks_in_group(record.file, first);
  const std::uint64_t before = record.cached_bytes;
  record = index_.drop_chunks(key, record, chunks);
  set_copy_bit(key, first, false);
  verified_.erase(bytes_of(record.file));
  for (const std::uint64_t chunk : chunks) {
    files_.punch_hole(record.file, chunk * kChunkBytes, kChunkBytes);
  }
  return before - record.cached_bytes;
}

void DiskCache::evict_for_copy(std::uint64_t bytes, const AdmissionOptions& admission) {
  if (SteadyClock::now() < next_copy_search_) {
    return;
  }
  for (const std::string& unit : eviction_policy_.victims({.protected_prefix = admission.protected_prefix})) {
    if (space_.shortfall(bytes) > 0) {
      evict_copies(unit, bytes);
    }
  }
  evict_until_fit(bytes, {.protected_prefix = admission.protected_prefix, .unused_for = kAbandonedAfter});
  if (space_.shortfall(bytes) > 0) {
    next_copy_search_ = SteadyClock::now() + kCopySearchPause;
  }
}

}  // namespace feedline
