#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "base/clock.h"
#include "disk_cache/shard_id.h"

namespace feedline {

class TenantAccount;

/// What may be evicted to admit new bytes, and how those bytes are cached.
struct AdmissionOptions {
  std::string protected_prefix;     ///< Records with this prefix stay, so a bulk fetch never evicts itself.
  bool may_evict_active = false;    ///< Otherwise only idle bytes are evicted.
  bool may_evict_announced = true;  ///< Once nothing else can be evicted.
  WallTime pinned_until;
  bool is_copy = false;  ///< A peer is responsible for these bytes, so they are evicted first.
  bool is_staging =
      false;  ///< Written bytes have nowhere else to go, so they try the disk even if it was full just now.
  TenantAccount* tenant = nullptr;  ///< Whose bytes they are. Null for the machine's owner.
};

/// Counts the cache's disk space against its limit. Thread-safe.
class DiskSpace {
 public:
  /// Space that is set aside until it is consumed or the reservation is destroyed.
  class Reservation {
   public:
    Reservation(DiskSpace& space, std::uint64_t bytes, const AdmissionOptions& admission)
        : space_(space),
          bytes_(bytes),
          pinned_until_(admission.pinned_until),
          is_copy_(admission.is_copy),
          tenant_(admission.tenant) {}
    Reservation(Reservation&&) = delete;
    ~Reservation() { space_.reserved_ -= bytes_; }

    /// Releases `bytes` of the reservation, because they have been written and count as used.
    void consume(std::uint64_t bytes);
    [[nodiscard]] WallTime pinned_until() const { return pinned_until_; }
    [[nodiscard]] bool is_copy() const { return is_copy_; }
    [[nodiscard]] TenantAccount* tenant() const { return tenant_; }

   private:
    DiskSpace& space_;
    std::uint64_t bytes_;
    WallTime pinned_until_;
    bool is_copy_;
    TenantAccount* tenant_;
  };
  using ReservationPtr = std::unique_ptr<Reservation>;

  DiskSpace(std::uint64_t capacity, std::function<std::uint64_t()> used)
      : capacity_(capacity), used_(std::move(used)) {}

  /// Returns null if the bytes don't fit. It takes no lock.
  ReservationPtr try_reserve(std::uint64_t bytes, const AdmissionOptions& admission);

  /// How many bytes must be evicted before `bytes` more fit.
  [[nodiscard]] std::uint64_t shortfall(std::uint64_t bytes) const;

  /// How far the used space exceeds the capacity.
  [[nodiscard]] std::uint64_t excess() const;

  /// Call this when `disks` have refused a write. For a while, the limit is then the space that is in use
  /// now.
  void on_disk_full(DiskMask disks);

  /// The disks on which eviction makes room: those that are full, or else all.
  [[nodiscard]] DiskMask disks_to_evict_from() const;

  [[nodiscard]] std::uint64_t capacity() const { return capacity_; }
  [[nodiscard]] std::uint64_t used() const { return used_(); }
  [[nodiscard]] std::uint64_t usable_bytes() const;

  /// The disk space that a chunk of this size takes, including rounding and its rows in the index.
  static std::uint64_t cost_of(std::uint64_t bytes);

 private:
  [[nodiscard]] std::uint64_t limit() const;
  [[nodiscard]] std::uint64_t shortfall_beside(std::uint64_t reserved, std::uint64_t bytes,
                                               std::uint64_t limit) const;

  const std::uint64_t capacity_;
  const std::function<std::uint64_t()> used_;
  std::atomic<std::uint64_t> reserved_ = 0;
  std::atomic<std::uint64_t> disk_full_limit_ = 0;
  std::atomic<Instant> disk_full_until_;
  std::atomic<DiskMask> full_disks_ = kAllDisks;
};

}  // namespace feedline
