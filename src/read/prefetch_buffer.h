#pragma once

#include <array>
#include <atomic>
#include <string>
#include <unordered_map>

#include "base/buffer.h"
#include "base/clock.h"
#include "base/mutex.h"

namespace feedline {

/// Holds prefetched chunks of large objects until their reader has read them, although the disk cache takes
/// them too. They then go to the disk by direct I/O and never pass through the page cache, which would cost
/// more than all the rest of their way. Thread-safe.
class PrefetchBuffer {
 public:
  explicit PrefetchBuffer(std::uint64_t bytes, const Clock& clock = real_clock())
      : limit_(bytes), clock_(clock) {}

  [[nodiscard]] bool is_empty() const { return used_ == 0; }
  [[nodiscard]] std::uint64_t bytes() const { return used_; }

  /// Returns false if there is no room.
  bool put(const std::string& key, const SharedBuffer& bytes);

  /// Null if the chunk isn't here. It is dropped once its readers have taken as many bytes as it has.
  SharedBuffer take(const std::string& key, std::uint64_t length);

  /// Drops the chunks whose readers have not come for a while.
  void drop_abandoned();
  void erase_prefix(std::string_view prefix);

 private:
  struct HeldChunk {
    SharedBuffer bytes;
    std::uint64_t unread = 0;
    Instant arrived;
  };
  struct alignas(64) Shard {
    Mutex mutex;
    std::unordered_map<std::string, HeldChunk> chunks FL_GUARDED_BY(mutex);
  };

  Shard& shard_of(const std::string& key);
  void erase_if(const auto& is_dropped);

  const std::uint64_t limit_;
  const Clock& clock_;
  std::atomic<std::uint64_t> used_ = 0;
  std::array<Shard, 64> shards_;
};

}  // namespace feedline
