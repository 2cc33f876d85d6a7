#include "volumes/repository/disk_quota.h"

namespace feedline::volume {

Result<> DiskQuota::check(std::uint64_t bytes) {
  const std::uint64_t available = deps_.available_bytes();
  if (bytes <= available) {
    return {};
  }
  return fail(ErrorKind::no_space,
              "{} more does not fit a cache of {}, in which pins, volumes and images leave {}. Raise "
              "--cache-size, or remove one of those",
              format_size(bytes), format_size(deps_.disk_cache.totals().capacity), format_size(available));
}

Result<> DiskQuota::reserve(std::uint64_t bytes) {
  FL_TRY(check(bytes));
  // If open files prevent eviction for the moment, the disk cache frees the space as soon as it can.
  const DiskSpace::ReservationPtr reservation = deps_.disk_cache.reserve(bytes, {.may_evict_active = true});
  deps_.used_bytes += bytes;
  return {};
}

}  // namespace feedline::volume
