#include "disk_cache/disk_space.h"

#include <algorithm>

#include "base/units.h"

namespace feedline {
namespace {

/// The databases grow without reserving space, so 1/64 of the capacity stays free for them.
constexpr std::uint64_t kSlackShare = 64;
constexpr std::uint64_t kMinSlack = 256 * kKiB;
constexpr std::uint64_t kMaxSlack = 64 * kMiB;

/// The index takes this much for a record with a long key, in pages that are half full, and 1/1024 of the
/// cached bytes for checksums.
constexpr std::uint64_t kRowBytes = 512;
constexpr std::uint64_t kRowsShare = 1024;

constexpr Duration kDiskFullDuration = 10s;

std::uint64_t saturating_subtract(std::uint64_t from, std::uint64_t amount) {
  return from - std::min(from, amount);
}

}  // namespace

void DiskSpace::Reservation::consume(std::uint64_t bytes) {
  bytes = std::min(bytes, bytes_);
  bytes_ -= bytes;
  space_.reserved_ -= bytes;
}

DiskSpace::ReservationPtr DiskSpace::try_reserve(std::uint64_t bytes, const AdmissionOptions& admission) {
  for (std::uint64_t reserved = reserved_;
       shortfall_beside(reserved, bytes, admission.is_staging ? usable_bytes() : limit()) == 0;) {
    if (reserved_.compare_exchange_weak(reserved, reserved + cost_of(bytes))) {
      return std::make_unique<Reservation>(*this, cost_of(bytes), admission);
    }
  }
  return nullptr;
}

std::uint64_t DiskSpace::shortfall(std::uint64_t bytes) const {
  return shortfall_beside(reserved_, bytes, limit());
}

std::uint64_t DiskSpace::limit() const {
  return SteadyClock::now() < disk_full_until_.load() ? disk_full_limit_.load() : usable_bytes();
}

/// `reserved` is read before `used`, so that bytes which are being written are counted twice and not missed.
std::uint64_t DiskSpace::shortfall_beside(std::uint64_t reserved, std::uint64_t bytes,
                                          std::uint64_t limit) const {
  return saturating_subtract(reserved + used() + cost_of(bytes), limit);
}

DiskMask DiskSpace::disks_to_evict_from() const {
  return SteadyClock::now() < disk_full_until_.load() && excess() == 0 ? full_disks_.load() : kAllDisks;
}

std::uint64_t DiskSpace::excess() const {
  return saturating_subtract(used(), capacity_);
}

void DiskSpace::on_disk_full(DiskMask disks) {
  full_disks_ = disks;
  disk_full_limit_ = std::min(used(), usable_bytes());
  disk_full_until_ = SteadyClock::now() + kDiskFullDuration;
}

std::uint64_t DiskSpace::usable_bytes() const {
  return saturating_subtract(capacity_, std::clamp(capacity_ / kSlackShare, kMinSlack, kMaxSlack));
}

std::uint64_t DiskSpace::cost_of(std::uint64_t bytes) {
  return bytes + (bytes / kRowsShare) + kRowBytes;
}

}  // namespace feedline
