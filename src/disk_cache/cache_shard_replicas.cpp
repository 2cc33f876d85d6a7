// The part of CacheShard that serves a cluster. A replica is a chunk group that this member is responsible
// for. A copy is one that another member is responsible for, and that is cached here only because it was read
// here.
//
// A record's `copies` tag has a bit for each chunk group. Copies are evicted before anything else, and a new
// copy evicts only what nobody reads. So a dataset that fits the cluster stays in it, however the members
// read it.

#include <algorithm>
#include <numeric>

#include "base/packing.h"
#include "disk_cache/cache_shard.h"

namespace feedline {
namespace {

using ClusterTag = CacheIndex::ClusterTag;

constexpr std::uint64_t kGroupsPerByte = 8;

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

void CacheShard::mark_as_replica(const KeyedObject& keyed, const ReplicatedCacheObject& replicated,
                                 std::uint64_t chunk) {
  const Object& object = keyed.object;
  const MutexLock lock(mutex_);
  if (!find(keyed)) {
    return;
  }
  set_copy_bit(keyed.key, chunk, false);
  if (replicated.replicas > 1) {
    const ReplicasHeader header{.replicas = static_cast<std::uint16_t>(replicated.replicas),
                                .origin_bytes = static_cast<std::uint16_t>(object.origin.size()),
                                .principal_bytes = static_cast<std::uint16_t>(replicated.principal.size())};
    index_.set_tag(ClusterTag::replicas, keyed.key,
                   pack(header) + object.origin + replicated.principal + object.key);
  }
}

void CacheShard::mark_as_copy(const KeyedObject& keyed, std::uint64_t chunk) {
  const MutexLock lock(mutex_);
  if (find(keyed)) {
    set_copy_bit(keyed.key, chunk, true);
  }
}

/// Returns false if the visitor has.
bool CacheShard::for_each_replicated(const std::function<bool(const ReplicatedCacheObject&)>& visit) {
  bool goes_on = true;
  index_.for_each_tag(ClusterTag::replicas, "", [&](const std::string& key, std::string_view tag) {
    const std::optional<CacheRecord> record = index_.find(key);
    const auto header = unpack<ReplicasHeader>(tag);
    if (!record || !header || tag.size() < std::size_t{header->origin_bytes} + header->principal_bytes) {
      return true;
    }
    goes_on =
        visit({.object = {.origin = std::string(tag.substr(0, header->origin_bytes)),
                          .key = std::string(tag.substr(header->origin_bytes + header->principal_bytes)),
                          .version = record->version,
                          .size = record->size},
               .principal = std::string(tag.substr(header->origin_bytes, header->principal_bytes)),
               .replicas = header->replicas,
               .pinned_until = record->pinned_until});
    return goes_on;
  });
  return goes_on;
}

void CacheShard::set_copy_bit(const std::string& key, std::uint64_t chunk, bool is_copy) {
  const std::string before = index_.find_tag(ClusterTag::copies, key);
  std::string bits = before;
  bits.resize(std::max(bits.size(), byte_of(chunk) + 1));
  const unsigned others = static_cast<unsigned char>(bits[byte_of(chunk)]) & ~bit_of(chunk);
  bits[byte_of(chunk)] = static_cast<char>(others | (is_copy ? bit_of(chunk) : 0));
  bits.erase(bits.find_last_not_of('\0') + 1);
  if (bits != before) {
    index_.set_tag(ClusterTag::copies, key, std::move(bits));
  }
  if (is_copy) {
    may_have_copies_ = true;
  }
}

/// A pin applies to a whole record, but is meant for this member's replicas. So a pin protects no copy.
std::uint64_t CacheShard::evict_copies(const std::string& prefix, std::uint64_t bytes) {
  if (prefix.empty()) {
    may_have_copies_ = false;
  }
  std::uint64_t freed = 0;
  Garbage garbage(*this);
  index_.for_each_tag(ClusterTag::copies, prefix, [&](const std::string& key, const std::string&) {
    may_have_copies_ = true;
    MutexLock lock(mutex_);
    const std::optional<CacheRecord> record = index_.find(key);
    if (!record) {
      index_.set_tag(ClusterTag::copies, key, "");
    } else if (!record->is_packed()) {
      lock.unlock();
      freed += evict_copied_groups(key, record->file, bytes - freed);
    } else if (!index_.find_tag(ClusterTag::copies, key).empty()) {
      freed += record->cached_bytes;
      replace(key, record, std::nullopt, garbage);
    }
    return freed < bytes;
  });
  return freed;
}

std::uint64_t CacheShard::evict_copied_groups(const std::string& key, FileId file, std::uint64_t bytes) {
  Garbage garbage(*this);
  // Until the holes are punched, the write mutex keeps the chunks from being written again.
  const MutexLock write_lock(files_.write_mutex(file));
  MutexLock lock(mutex_);
  std::optional<CacheRecord> record = index_.find(key);
  if (!record || record->file != file || is_in_use(file)) {
    return 0;
  }
  const std::uint64_t before = record->cached_bytes;
  const std::string bits = index_.find_tag(ClusterTag::copies, key);
  std::vector<DataFolder::FileRange> holes;
  // Evict from the end of the object, since a reader that comes back begins at the start.
  for (std::uint64_t first = bits.size() * kGroupsPerByte * kChunksPerGroup;
       first > 0 && before - record->cached_bytes < bytes;) {
    first -= kChunksPerGroup;
    if ((static_cast<unsigned char>(bits[byte_of(first)]) & bit_of(first)) != 0) {
      const std::vector<std::uint64_t> chunks = chunks_in_group(file, first);
      record = index_.drop_chunks(key, *record, chunks);
      set_copy_bit(key, first, false);
      for (const std::uint64_t chunk : chunks) {
        holes.push_back({.file = file, .offset = chunk * kChunkBytes, .length = kChunkBytes});
      }
    }
  }
  if (record->cached_bytes == 0 && !record->is_pinned()) {
    replace(key, record, std::nullopt, garbage);
    holes.clear();
  }
  lock.unlock();
  punch_holes(holes);
  return before - record->cached_bytes;
}

std::vector<std::uint64_t> CacheShard::chunks_in_group(FileId file, std::uint64_t chunk) {
  std::vector<std::uint64_t> chunks(kChunksPerGroup);
  std::ranges::iota(chunks, chunk - (chunk % kChunksPerGroup));
  std::erase_if(chunks, [&](std::uint64_t other) { return !index_.find_chunk(file, other); });
  return chunks;
}

}  // namespace feedline
