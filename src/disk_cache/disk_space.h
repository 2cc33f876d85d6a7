#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "base/clock.h"

namespace feedline {

/// What new bytes may displace, and how they are to be kept.
struct AdmissionOptions {
  std::string
      protected_prefix;  ///< Records whose keys start with this stay, so that a bulk fetch never eats itself.
  bool may_evict_active = false;  ///< Otherwise only idle bytes go.
  WallTime pinned_until;
  bool is_copy =
      false;  ///< Another member of the cluster keeps these bytes too, so they are the first to go.
};

/// Counts the cache's disk space against its limit. Thread-safe.
class DiskSpace {
 public:
  /// Space that is set aside until it is spent or this is destroyed.
  class Reservation {
   public:
    Reservation(DiskSpace& space, std::uint64_t bytes, const AdmissionOptions& admission)
        : space_(space), bytes_(bytes), pinned_until_(admission.pinned_until), is_copy_(admission.is_copy) {}
    Reservation(Reservation&&) = delete;
    ~Reservation() { space_.reserved_ -= bytes_; }

    /// These bytes are on disk now, and counted there.
    void consume(std::uint64_t bytes);
    [[nodiscard]] WallTime pinned_until() const { return pinned_until_; }
    [[nodiscard]] bool is_copy() const { return is_copy_; }

   private:
    DiskSpace& space_;
    std::uint64_t bytes_;
    WallTime pinned_until_;
    bool is_copy_;
  };
  using ReservationPtr = std::unique_ptr<Reservation>;

  DiskSpace(std::uint64_t capacity, std::function<std::uint64_t()> used)
      : capacity_(capacity), used_(std::move(used)) {}

  /// Null if it doesn't fit. Calls must not overlap.
  ReservationPtr try_reserve(std::uint64_t bytes, const AdmissionOptions& admission);

  /// How much must go before `bytes` more fit.
  [[nodiscard]] std::uint64_t shortfall(std::uint64_t bytes) const;

  /// How far the files are beyond the limit itself.
  [[nodiscard]] std::uint64_t excess() const;

  /// The disk has refused a write, so for a while the present use is the limit.
  void on_disk_full();

  [[nodiscard]] std::uint64_t capacity() const { return capacity_; }
  [[nodiscard]] std::uint64_t used() const { return used_(); }
  [[nodiscard]] std::uint64_t usable_bytes() const;

  /// What a chunk of this size takes, with its rounding and its rows in the index.
  static std::uint64_t cost_of(std::uint64_t bytes);

 private:
  const std::uint64_t capacity_;
  const std::function<std::uint64_t()> used_;
  std::atomic<std::uint64_t> reserved_ = 0;
  std::atomic<std::uint64_t> disk_full_limit_ = 0;
  std::atomic<Instant> disk_full_until_;
};

}  // namespace feedline
