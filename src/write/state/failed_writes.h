#pragma once

#include <cstdint>
#include <vector>

namespace feedline::writing {

/// The byte ranges of a file that a writer meant to store, and that may be missing or wrong. The file can't
/// be committed until each of them has been written again or truncated away.
struct FailedWrites {
  struct Range {
    std::uint64_t start = 0;
    std::uint64_t end = 0;

    bool operator==(const Range&) const = default;
  };

  std::vector<Range> ranges;  ///< In order, and apart from each other.

  /// These return whether anything has changed.
  bool add(std::uint64_t start, std::uint64_t end);
  bool remove(std::uint64_t start, std::uint64_t end);
};

}  // namespace feedline::writing
