#include "read/prefetch_buffer.h"

namespace feedline {
namespace {

/// Longer than a reader takes to get through a full buffer.
constexpr Duration kMaxHoldTime = 10s;

}  // namespace

bool PrefetchBuffer::put(const std::string& key, const SharedBuffer& bytes) {
  bool is_put = used_.fetch_add(bytes->size()) + bytes->size() <= limit_;
  if (is_put) {
    Shard& shard = shard_of(key);
    const MutexLock lock(shard.mutex);
    is_put = shard.chunks.try_emplace(key, bytes, bytes->size(), clock_.now()).second;
  }
  if (!is_put) {
    used_ -= bytes->size();
  }
  return is_put;
}

SharedBuffer PrefetchBuffer::take(const std::string& key, std::uint64_t length) {
  Shard& shard = shard_of(key);
  const MutexLock lock(shard.mutex);
  const auto held = shard.chunks.find(key);
  if (held == shard.chunks.end()) {
    return nullptr;
  }
  SharedBuffer bytes = held->second.bytes;
  if (held->second.unread > length) {
    held->second.unread -= length;
  } else {
    shard.chunks.erase(held);
    used_ -= bytes->size();
  }
  return bytes;
}

void PrefetchBuffer::erase_if(const auto& is_dropped) {
  for (Shard& shard : shards_) {
    const MutexLock lock(shard.mutex);
    std::erase_if(shard.chunks, [&](const auto& chunk) {
      const bool drop = is_dropped(chunk.first, chunk.second);
      used_ -= drop ? chunk.second.bytes->size() : 0;
      return drop;
    });
  }
}

void PrefetchBuffer::drop_abandoned() {
  if (!is_empty()) {
    erase_if([cutoff = clock_.now() - kMaxHoldTime](const std::string&, const HeldChunk& chunk) {
      return chunk.arrived < cutoff;
    });
  }
}

void PrefetchBuffer::erase_prefix(std::string_view prefix) {
  erase_if([&](const std::string& key, const HeldChunk&) { return key.starts_with(prefix); });
}

PrefetchBuffer::Shard& PrefetchBuffer::shard_of(const std::string& key) {
  return shards_.at(std::hash<std::string>()(key) % shards_.size());
}

}  // namespace feedline
