#pragma once

#include <array>
#include <atomic>
#include <string>
#include <unordered_map>

#include "read/overflow_cache.h"

namespace feedline {

/// Holds the chunks that sequential readers are about to read. So a reader doesn't depend on its disk, which
/// may be slow or full. And the disk gets those chunks by direct I/O, since the page cache would cost more
/// than all the rest of their way. Thread-safe.
class PrefetchBuffer {
 public:
  /// Belongs to one reader, and says when it was last counted.
  class ReaderMark {
    friend class PrefetchBuffer;
    std::uint64_t period_ = 0;
  };

  /// Chunks that no disk has taken move on to `overflow`, for other readers of the same file.
  PrefetchBuffer(std::uint64_t bytes, OverflowCache& overflow, const Clock& clock = real_clock())
      : limit_(bytes), overflow_(overflow), clock_(clock), period_start_(clock.now()) {}

  [[nodiscard]] bool is_empty() const { return used_ == 0; }
  [[nodiscard]] bool has_room(std::uint64_t bytes) const { return used_ + bytes <= limit_; }

  /// The readers of the last few seconds have equal shares of the buffer.
  void count_reader(ReaderMark& reader);
  void forget_reader(ReaderMark& reader);
  [[nodiscard]] std::uint64_t share_of_a_reader() const;

  /// Returns false if there is no room.
  bool put(const std::string& key, const SharedBuffer& bytes);

  /// Says that no disk has taken a chunk that was put.
  void set_uncached(const std::string& key);

  /// Null if the chunk isn't here. It leaves once its readers have taken as many bytes as it has.
  SharedBuffer take(const std::string& key, std::uint64_t length);
  bool contains(const std::string& key);

  /// Drops the chunks whose readers have not come for a while. Call it about once a second.
  void expire();
  void erase_prefix(std::string_view prefix);

 private:
  struct HeldChunk {
    SharedBuffer bytes;
    std::uint64_t unread = 0;
    Instant arrived;
    bool is_uncached = false;
  };
  struct alignas(64) Shard {
    Mutex mutex;
    std::unordered_map<std::string, HeldChunk> chunks FL_GUARDED_BY(mutex);
  };

  Shard& shard_of(const std::string& key);
  void erase_if(const auto& is_dropped);

  const std::uint64_t limit_;
  OverflowCache& overflow_;
  const Clock& clock_;
  std::atomic<std::uint64_t> used_ = 0;
  std::array<Shard, 64> shards_;

  // Readers are counted anew in each period. A count may be off by those that come or go at its start.
  std::atomic<Instant> period_start_;
  std::atomic<std::uint64_t> period_ = 2;  // A new mark's is neither this one nor the last.
  std::atomic<int> readers_ = 0;
  std::atomic<int> readers_in_last_period_ = 0;
};

}  // namespace feedline
