#include "write/state/failed_writes.h"

#include <algorithm>
#include <utility>

namespace feedline::writing {
namespace {

/// The journal stores all ranges with each change of the file. Past this many, they are merged into one.
constexpr std::size_t kMaxFailedRanges = 256;

}  // namespace

bool FailedWrites::add(std::uint64_t start, std::uint64_t end) {
  const std::vector<Range> before = ranges;
  const bool joins_all = ranges.size() >= kMaxFailedRanges;
  std::erase_if(ranges, [&](const Range& range) {
    const bool joins = joins_all || (range.start <= end && start <= range.end);
    if (joins) {
      start = std::min(start, range.start);
      end = std::max(end, range.end);
    }
    return joins;
  });
  ranges.insert(std::ranges::lower_bound(ranges, start, {}, &Range::start), {.start = start, .end = end});
  return ranges != before;
}

bool FailedWrites::remove(std::uint64_t start, std::uint64_t end) {
  const std::vector<Range> before = std::exchange(ranges, {});
  for (const Range& range : before) {
    if (range.start < start) {
      ranges.push_back({.start = range.start, .end = std::min(range.end, start)});
    }
    if (range.end > end) {
      ranges.push_back({.start = std::max(range.start, end), .end = range.end});
    }
  }
  return ranges != before;
}

}  // namespace feedline::writing
