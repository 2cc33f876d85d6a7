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
  if (shortfall(bytes) > 0) {
    return nullptr;
  }
  reserved_ += cost_of(bytes);
  return std::make_unique<Reservation>(*this, cost_of(bytes), admission);
}

std::uint64_t DiskSpace::shortfall(std::uint64_t bytes) const {
  const std::uint64_t limit =
      SteadyClock::now() < disk_full_until_.load() ? disk_full_limit_.load() : usable_bytes();
  // This is read before `used`, so that bytes which are being written are counted twice and not missed.
  const std::uint64_t reserved = reserved_;
  return saturating_subtract(reserved + used() + cost_of(bytes), limit);
}

std::uint64_t DiskSpace::excess() const {
  return saturating_subtract(used(), capacity_);
}

void DiskSpace::on_disk_full() {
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
