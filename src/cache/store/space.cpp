#include "cache/store/space.h"

#include <algorithm>

#include "base/units.h"

namespace feedline {
namespace {

/// The databases grow in steps of their own, for which 1/64 of the limit stays free.
constexpr std::uint64_t kSlackShare = 64;
constexpr std::uint64_t kMinSlack = 256 * kKiB;
constexpr std::uint64_t kMaxSlack = 64 * kMiB;

/// A record with a long key, in pages that are half full.
constexpr std::uint64_t kRowBytes = 512;
constexpr std::uint64_t kRowsShare = 1024;

constexpr Duration kCeilingTime = 10s;

std::uint64_t minus(std::uint64_t from, std::uint64_t amount) {
  return from - std::min(from, amount);
}

}  // namespace

void Space::Reservation::spend(std::uint64_t bytes) {
  bytes = std::min(bytes, bytes_);
  bytes_ -= bytes;
  space_.reserved_ -= bytes;
}

Space::Room Space::take(std::uint64_t bytes, const Claim& claim) {
  if (shortfall(bytes) > 0) {
    return nullptr;
  }
  reserved_ += cost_of(bytes);
  return std::make_unique<Reservation>(*this, cost_of(bytes), claim);
}

std::uint64_t Space::shortfall(std::uint64_t bytes) const {
  const std::uint64_t limit = SteadyClock::now() < ceiling_until_.load() ? ceiling_.load() : usable_bytes();
  const std::uint64_t reserved = reserved_;  // First, so that bytes which are just being spent count twice.
  return minus(reserved + used() + cost_of(bytes), limit);
}

std::uint64_t Space::excess() const {
  return minus(used(), capacity_);
}

void Space::note_disk_full() {
  ceiling_ = std::min(used(), usable_bytes());
  ceiling_until_ = SteadyClock::now() + kCeilingTime;
}

std::uint64_t Space::usable_bytes() const {
  return minus(capacity_, std::clamp(capacity_ / kSlackShare, kMinSlack, kMaxSlack));
}

std::uint64_t Space::cost_of(std::uint64_t bytes) {
  return bytes + (bytes / kRowsShare) + kRowBytes;
}

}  // namespace feedline
