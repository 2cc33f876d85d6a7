#include "read/prefetch_buffer.h"

namespace feedline {
namespace {

/// Longer than a busy reader takes to get through a full buffer.
constexpr Duration kHoldTime = 10s;

/// A chunk that would have to be fetched again waits longer, unless others need its memory.
constexpr Duration kUncachedHoldTime = 60s;

/// A loader's worker reads at least once in this time.
constexpr Duration kCountingPeriod = 5s;

/// This part of the buffer is no reader's share. It is for new readers, while the others use up what they
/// have.
constexpr std::uint64_t kSpareShare = 8;

}  // namespace

void PrefetchBuffer::count_reader(ReaderMark& reader) {
  if (const std::uint64_t period = period_; std::exchange(reader.period_, period) != period) {
    ++readers_;
  }
}

void PrefetchBuffer::forget_reader(ReaderMark& reader) {
  const std::uint64_t age = period_ - std::exchange(reader.period_, 0);
  if (age <= 1) {
    --(age == 0 ? readers_ : readers_in_last_period_);
  }
}

std::uint64_t PrefetchBuffer::share_of_a_reader() const {
  return (limit_ - (limit_ / kSpareShare)) / std::max({readers_.load(), readers_in_last_period_.load(), 1});
}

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

void PrefetchBuffer::set_uncached(const std::string& key) {
  Shard& shard = shard_of(key);
  const MutexLock lock(shard.mutex);
  if (const auto held = shard.chunks.find(key); held != shard.chunks.end()) {
    held->second.is_uncached = true;
  }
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
    return bytes;
  }
  if (held->second.is_uncached) {
    overflow_.put(key, bytes, nullptr);
  }
  shard.chunks.erase(held);
  used_ -= bytes->size();
  return bytes;
}

bool PrefetchBuffer::contains(const std::string& key) {
  Shard& shard = shard_of(key);
  const MutexLock lock(shard.mutex);
  return shard.chunks.contains(key);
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

void PrefetchBuffer::expire() {
  const Instant now = clock_.now();
  if (now - period_start_.load() >= kCountingPeriod) {
    period_start_ = now;
    ++period_;
    readers_in_last_period_ = readers_.exchange(0);
  }
  if (!is_empty()) {
    const bool is_crowded = !has_room(limit_ / kSpareShare);
    erase_if([&](const std::string&, const HeldChunk& chunk) {
      return now - chunk.arrived > (chunk.is_uncached && !is_crowded ? kUncachedHoldTime : kHoldTime);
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
