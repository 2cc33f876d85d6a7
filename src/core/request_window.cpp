#include "core/request_window.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/units.h"

namespace feedline {
namespace {

constexpr std::uint64_t kBytesPerWeight = 256 * kKiB;

/// Throttling never closes the window.
constexpr double kMinSize = 4;

/// The next window is the requests in flight over (slowdown - this): three times as many at a slowdown of 1,
/// and as many at 5/3.
constexpr double kSlowdownOffset = 2.0 / 3;

/// The mean of fewer requests is mostly chance.
constexpr unsigned kMinSamples = 8;

/// Without a cut for this long, the ceiling rises by a quarter in each round.
constexpr Duration kCutLifetime = 10s;
constexpr double kCeilingGrowth = 1.25;

}  // namespace

unsigned request_weight(std::uint64_t bytes) {
  return static_cast<unsigned>(std::min<std::uint64_t>(1 + (bytes / kBytesPerWeight), kLargeRequestWeight));
}

RequestWindow::Request::Request(RequestWindow& window, std::uint64_t bytes)
    : window_(window), weight_(request_weight(bytes)), start_(window.clock_.now()) {
  window_.in_flight_ += weight_;
}

void RequestWindow::Request::record_time(std::uint64_t bytes) {
  if (!std::exchange(is_recorded_, true)) {
    window_.record(start_, bytes, weight_);
  }
}

RequestWindow::RequestWindow(const Sizes& sizes, const Clock& clock)
    : clock_(clock),
      max_size_(sizes.max),
      unloaded_size_(std::min(sizes.unloaded, sizes.max)),
      size_(sizes.initial),
      wanted_(sizes.initial),
      ceiling_(sizes.max) {}

void RequestWindow::cut() {
  const MutexLock lock(mutex_);
  ceiling_ = std::max(std::min(wanted_, ceiling_) / 2, kMinSize);
  last_cut_ = clock_.now();
  publish();
}

void RequestWindow::record(Instant start, std::uint64_t bytes, unsigned weight) {
  const Instant now = clock_.now();
  const MutexLock lock(mutex_);
  ceiling_ = std::min(ceiling_ + (weight / ceiling_), max_size_);
  // A request that began before the last resize doesn't show its effect.
  if (start >= round_start_) {
    // The classes end at 256 KiB, 1 MiB, 4 MiB and so on.
    const std::size_t index = (std::bit_width(bytes / kBytesPerWeight) + 1) / 2;
    SizeClass& sizes = classes_.at(std::min(index, kSizeClasses - 1));
    sizes.sum += now - start;
    ++sizes.count;
    ++round_samples_;
    round_weight_ += weight;
    round_in_flight_ = std::max(round_in_flight_, in_flight_.load());
  }
  // The first responses of a round have met no queue yet, so it lasts for half of the requests in flight.
  if (round_samples_ >= kMinSamples && 2 * round_weight_ >= round_in_flight_) {
    const unsigned in_flight = std::exchange(round_in_flight_, 0);
    resize(finish_round(in_flight <= unloaded_size_ + kLargeRequestWeight), in_flight, now);
    round_start_ = now;
  }
  publish();
}

/// Returns the round's slowdown.
double RequestWindow::finish_round(bool is_unloaded) {
  Duration taken = 1ns;
  Duration best = 1ns;
  for (SizeClass& sizes : classes_) {
    if (sizes.count > 0) {
      const Duration mean = sizes.sum / sizes.count;
      if (2 * sizes.count >= kMinSamples && (is_unloaded || sizes.best == 0s || mean < sizes.best)) {
        sizes.best = mean;
      }
      taken += sizes.best > 0s ? sizes.sum : 0s;
      best += sizes.best * sizes.count;
    }
    sizes = {.best = sizes.best};
  }
  round_samples_ = 0;
  round_weight_ = 0;
  return std::max(to_seconds(taken) / to_seconds(best), 1.0);
}

void RequestWindow::resize(double slowdown, unsigned in_flight, Instant now) {
  const double next = in_flight / (slowdown - kSlowdownOffset);
  // Fast requests never shrink the window, however few of them the readers have asked for. Slow ones halve it
  // at most, since one stall slows a whole round.
  wanted_ = std::clamp<double>(std::max(next, next >= in_flight ? wanted_ : wanted_ / 2), unloaded_size_,
                               max_size_);
  if (now - last_cut_ > kCutLifetime) {
    ceiling_ = std::min(ceiling_ * kCeilingGrowth, max_size_);
  }
}

void RequestWindow::publish() {
  size_ = static_cast<unsigned>(std::min(wanted_, ceiling_));
}

}  // namespace feedline
