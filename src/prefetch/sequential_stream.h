#pragma once

#include <optional>

#include "base/clock.h"
#include "core/object.h"
#include "read/prefetch_buffer.h"

namespace feedline {

/// A series of adjacent reads in a file, and its readahead. Each seek begins a new stream. All numbers are of
/// chunks. Not thread-safe.
class SequentialStream {
 public:
  /// The kernel sends a reader's requests concurrently, so they may arrive this many chunks out of order.
  static constexpr std::uint64_t kMaxReorder = 4;

  explicit SequentialStream(std::uint64_t first_chunk) : head_(first_chunk), next_request_(first_chunk) {}

  /// The furthest chunk that was read, and how many the stream has covered.
  [[nodiscard]] std::uint64_t head() const { return head_; }
  [[nodiscard]] std::uint64_t length() const { return length_; }

  [[nodiscard]] bool is_continued_by(std::uint64_t chunk) const;

  /// Returns how far the head has moved.
  std::uint64_t advance_to(std::uint64_t chunk);

  void count_bytes(std::uint64_t bytes) { bytes_read_ += bytes; }

  /// Whether the reads are more than a few that happen to lie close together. A reader that seeks has to show
  /// more than one that `is_sequential`.
  [[nodiscard]] bool deserves_readahead(bool is_sequential) const;

  /// How far ahead of the head the reader needs its chunks requested.
  [[nodiscard]] std::uint64_t window() const;
  void set_window(std::uint64_t window) { window_ = window; }

  /// The window grows with what the reader has read since the last call if it `waits`, and otherwise shrinks
  /// slowly.
  void resize_window(bool waits, std::uint64_t max_window);

  /// Whether readahead has begun, and whether it has requested a chunk that is within `distance` of the head.
  [[nodiscard]] bool has_readahead() const { return requested_until_ > 0; }
  [[nodiscard]] bool has_requested(std::uint64_t chunk, std::uint64_t distance) const;

  /// The next aligned range to request, whose first chunk lies before `end`.
  [[nodiscard]] std::optional<ChunkRange> next_request(std::uint64_t end, std::uint64_t request_chunks) const;
  void record_request(ChunkRange range);

  /// Has all of the window requested again, since some of it was lost.
  void rewind(Instant now);

  /// Rewinds if the disk cache has just become too slow or too full for the stream's chunks.
  void set_lacks_disk(bool lacks_disk);

  /// Only a stream that has gone on after another's read has a reader of its own.
  std::optional<PrefetchBuffer::ReaderMark> own_reader;

 private:
  std::uint64_t head_;
  std::uint64_t next_request_;
  std::uint64_t requested_until_ = 0;  // A rewind leaves this alone.
  std::uint64_t length_ = 1;
  std::uint64_t advances_ = 0;
  std::uint64_t bytes_read_ = 0;
  std::uint64_t window_ = 0;
  std::uint64_t length_at_resize_ = 0;
  Instant last_rewind_;
  bool lacks_disk_ = false;
};

}  // namespace feedline
