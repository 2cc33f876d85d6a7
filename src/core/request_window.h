// How many requests to have in flight.
//
// Throughput is the number of requests in flight over the time that each takes. So it grows with the window
// as long as requests take no longer than they did with a smaller one. Once the link, the store or the
// processors are saturated, they slow down in proportion instead.
//
// The window therefore measures the *slowdown* of each round of requests: their time against the best that
// requests of their size have had. With no slowdown the window triples. It settles at a slowdown of 5/3,
// which leaves enough requests queued to ride out a stall, and it shrinks beyond that. Unlike a rate, the
// slowdown doesn't depend on how much the readers ask for, or on whether the responses come in waves.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "base/clock.h"
#include "base/mutex.h"

namespace feedline {

/// The window counts small requests. One of 2 MiB or more counts as this many.
inline constexpr unsigned kLargeRequestWeight = 8;

/// How many small requests a request of this size counts as.
unsigned request_weight(std::uint64_t bytes);

/// Thread-safe. It only advises: whoever starts requests keeps to `size`.
class RequestWindow {
 public:
  /// A request in flight.
  class Request {
   public:
    Request(RequestWindow& window, std::uint64_t bytes);
    Request(Request&&) = delete;
    ~Request() { window_.in_flight_ -= weight_; }

    /// Says that `bytes` have been transferred since the request began. Only the first call counts.
    void record_time(std::uint64_t bytes);

   private:
    RequestWindow& window_;
    const unsigned weight_;
    const Instant start_;
    bool is_recorded_ = false;
  };

  struct Sizes {
    unsigned initial = 0;
    unsigned max = 0;
    /// A slowdown never shrinks the window below this. So few requests load nothing but a very slow link, so
    /// their times are taken as the best that is possible now, also if the store has become slower.
    unsigned unloaded = 8 * kLargeRequestWeight;
  };

  explicit RequestWindow(const Sizes& sizes, const Clock& clock = real_clock());

  [[nodiscard]] unsigned size() const { return size_; }

  /// Halves the window, because the store throttles. It then grows by one for each window of responses, until
  /// there has been no cut for a while.
  void cut();

 private:
  /// The requests of one range of sizes.
  struct SizeClass {
    Duration best = 0s;  // The lowest mean of any round, or 0 if there was none.
    Duration sum = 0s;   // Of this round.
    unsigned count = 0;
  };
  static constexpr std::size_t kSizeClasses = 8;

  void record(Instant start, std::uint64_t bytes, unsigned weight);
  double finish_round(bool is_unloaded) FL_REQUIRES(mutex_);
  void resize(double slowdown, unsigned in_flight, Instant now) FL_REQUIRES(mutex_);
  void publish() FL_REQUIRES(mutex_);

  const Clock& clock_;
  const double max_size_;
  const unsigned unloaded_size_;
  std::atomic<unsigned> size_;
  std::atomic<unsigned> in_flight_ = 0;

  Mutex mutex_;
  double wanted_ FL_GUARDED_BY(mutex_);   // By the slowdown.
  double ceiling_ FL_GUARDED_BY(mutex_);  // By throttling.
  Instant last_cut_ FL_GUARDED_BY(mutex_);
  Instant round_start_ FL_GUARDED_BY(mutex_);
  unsigned round_samples_ FL_GUARDED_BY(mutex_) = 0;
  unsigned round_weight_ FL_GUARDED_BY(mutex_) = 0;
  unsigned round_in_flight_ FL_GUARDED_BY(mutex_) = 0;  // The most at any sample.
  std::array<SizeClass, kSizeClasses> classes_ FL_GUARDED_BY(mutex_){};
};

}  // namespace feedline
