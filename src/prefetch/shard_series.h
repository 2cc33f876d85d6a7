#pragma once

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "base/mutex.h"

namespace feedline {

/// A file's name with a number in it, such as train-000042.tar or data-00003-of-00128.arrow.
struct NumberedName {
  std::string before;
  std::string digits;
  std::string after;

  static std::optional<NumberedName> parse(std::string_view name);

  /// Equal for all files of a series.
  [[nodiscard]] std::string pattern() const { return before + '#' + after; }
  [[nodiscard]] std::uint64_t number() const;
  [[nodiscard]] std::string with_number(std::uint64_t number) const;
};

/// Learns how readers go through numbered shards, as those of WebDataset do: each reads a shard from its
/// start to its end, and then the one that is some stride further on. Thread-safe.
class ShardSeries {
 public:
  /// Returns whether this reader is expected to read on, so that its readahead should start at once. Each
  /// shard that was read to its end earns that for the next ones.
  bool record_start(std::uint64_t number);
  void record_end(std::uint64_t number);

  /// Nothing unless one stride explains most of the recent starts, as it doesn't if the shards are shuffled.
  std::optional<std::uint64_t> shard_after(std::uint64_t number);

 private:
  Mutex mutex_;
  unsigned eager_starts_ FL_GUARDED_BY(mutex_) = 0;
  std::deque<std::uint64_t> ended_ FL_GUARDED_BY(mutex_);  // Recently, the latest last.

  // For each recent start, its distances from the shards that had ended just before.
  std::deque<std::vector<std::uint64_t>> strides_ FL_GUARDED_BY(mutex_);
};

}  // namespace feedline
