#include "prefetch/sequential_stream.h"

#include "prefetch/readahead_policy.h"

namespace feedline {
namespace {

/// The window shrinks by one chunk for this many that the reader doesn't wait for.
constexpr std::uint64_t kHitsToShrink = 4;

/// What a reader gets that never waits.
constexpr std::uint64_t kSmallestWindow = 4 * kChunksPerGroup;

/// A reader may take a little of each chunk, as one of a tar file's headers does. The kernel's reads around
/// one fault in a mapping advance fewer times.
constexpr std::uint64_t kAdvancesOfSkippingReader = SequentialStream::kMaxReorder + 1;

/// The kernel's concurrent reads all meet the same gap in the readahead.
constexpr Duration kRewindInterval = 100ms;

}  // namespace

bool SequentialStream::is_continued_by(std::uint64_t chunk) const {
  return chunk <= head_ + kMaxReorder && chunk + std::min(kMaxReorder, length_) >= head_;
}

std::uint64_t SequentialStream::advance_to(std::uint64_t chunk) {
  const std::uint64_t advance = std::max(chunk, head_) - head_;
  head_ += advance;
  length_ += advance;
  advances_ += advance > 0 ? 1 : 0;
  next_request_ = std::max(next_request_, head_ + 1);
  return advance;
}

bool SequentialStream::deserves_readahead(bool is_sequential) const {
  const std::uint64_t chunks = is_sequential ? kChunksBeforeReadahead - 1 : kMaxReorder;
  return length_ >= kChunksBeforeReadahead &&
         (bytes_read_ > chunks * kChunkBytes || advances_ >= kAdvancesOfSkippingReader);
}

std::uint64_t SequentialStream::window() const {
  return std::max(window_, readahead_window(length_, kSmallestWindow));
}

void SequentialStream::resize_window(bool waits, std::uint64_t max_window) {
  const std::uint64_t advance = length_ - length_at_resize_;
  if (waits) {
    window_ = std::min(window_ + (kReadaheadGrowth * advance), max_window);
  } else if (advance < kHitsToShrink) {
    return;
  } else if (window_ > 0) {
    --window_;
  }
  length_at_resize_ = length_;
}

bool SequentialStream::has_requested(std::uint64_t chunk, std::uint64_t distance) const {
  return chunk + length_ > head_ && chunk < std::min(requested_until_, head_ + distance);
}

std::optional<ChunkRange> SequentialStream::next_request(std::uint64_t end,
                                                         std::uint64_t request_chunks) const {
  if (next_request_ >= end) {
    return std::nullopt;
  }
  return ChunkRange{.first = next_request_, .count = request_chunks - (next_request_ % request_chunks)};
}

void SequentialStream::record_request(ChunkRange range) {
  next_request_ = range.first + range.count;
  requested_until_ = std::max(requested_until_, next_request_);
}

void SequentialStream::rewind(Instant now) {
  if (now - last_rewind_ > kRewindInterval) {
    last_rewind_ = now;
    next_request_ = head_ + 1;
  }
}

void SequentialStream::set_lacks_disk(bool lacks_disk) {
  if (!std::exchange(lacks_disk_, lacks_disk) && lacks_disk) {
    next_request_ = std::min(next_request_, head_ + 1);
  }
}

}  // namespace feedline
