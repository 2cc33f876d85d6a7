#include "prefetch/shard_series.h"

#include <algorithm>
#include <map>

#include "base/text.h"

namespace feedline {
namespace {

constexpr std::string_view kDigits = "0123456789";

/// Longer runs of digits are times or hashes.
constexpr std::size_t kMaxShardDigits = 9;

/// This many readers may end their shards before one of them starts the next.
constexpr std::size_t kRememberedEnds = 64;
constexpr std::size_t kRememberedStarts = 32;

/// A scan of headers that follows an epoch gets readahead in this many files.
constexpr unsigned kMaxEagerStarts = 16;

}  // namespace

std::optional<NumberedName> NumberedName::parse(std::string_view name) {
  // An extension may have a digit, as .mp4 and .h5 have.
  const std::size_t limit = name.contains("-of-") ? name.rfind("-of-") : name.rfind('.');
  const std::size_t last = name.substr(0, limit).find_last_of(kDigits);
  if (last == std::string_view::npos) {
    return std::nullopt;
  }
  const std::size_t first = name.find_last_not_of(kDigits, last) + 1;
  if (last + 1 - first > kMaxShardDigits) {
    return std::nullopt;
  }
  return NumberedName{.before = std::string(name.substr(0, first)),
                      .digits = std::string(name.substr(first, last + 1 - first)),
                      .after = std::string(name.substr(last + 1))};
}

std::uint64_t NumberedName::number() const {
  return parse_number<std::uint64_t>(digits).value_or(0);
}

std::string NumberedName::with_number(std::uint64_t number) const {
  return format_text("{}{:0{}}{}", before, number, digits.size(), after);
}

bool ShardSeries::record_start(std::uint64_t number) {
  const MutexLock lock(mutex_);
  if (!ended_.empty()) {
    std::vector<std::uint64_t>& strides = strides_.emplace_back();
    for (const std::uint64_t ended : ended_) {
      if (ended < number) {
        strides.push_back(number - ended);
      }
    }
  }
  if (strides_.size() > kRememberedStarts) {
    strides_.pop_front();
  }
  return std::exchange(eager_starts_, std::max(eager_starts_, 1U) - 1) > 0;
}

void ShardSeries::record_end(std::uint64_t number) {
  const MutexLock lock(mutex_);
  eager_starts_ = std::min(eager_starts_ + 2, kMaxEagerStarts);
  std::erase(ended_, number);
  ended_.push_back(number);
  if (ended_.size() > kRememberedEnds) {
    ended_.pop_front();
  }
}

std::optional<std::uint64_t> ShardSeries::shard_after(std::uint64_t number) {
  const MutexLock lock(mutex_);
  std::map<std::uint64_t, std::size_t> votes;
  for (const std::vector<std::uint64_t>& of_start : strides_) {
    for (const std::uint64_t stride : of_start) {
      ++votes[stride];
    }
  }
  // Multiples of the stride have votes too, but never more. Of equals this finds the smallest.
  const auto best = std::ranges::max_element(votes, {}, &decltype(votes)::value_type::second);
  const bool is_usual = best != votes.end() && 4 * best->second >= 3 * strides_.size();
  return is_usual ? std::optional(number + best->first) : std::nullopt;
}

}  // namespace feedline
