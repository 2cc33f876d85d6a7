#include "sources/retry/upload_admission.h"

namespace feedline {

Result<UploadAdmission::Slot> UploadAdmission::admit(std::uint64_t bytes, const Cancel& cancel) {
  if (request_weight(bytes) < kLargeRequestWeight) {
    return Slot();
  }
  if (!first_in_line_.lock(cancel)) {
    return cancelled();
  }
  const std::unique_lock first(first_in_line_, std::adopt_lock);
  MutexLock lock(mutex_);
  // In an outage nobody waits, so that the timeouts of the requests run side by side.
  const auto has_room = [&] FL_REQUIRES(mutex_) {
    return weight_ < congestion_.upload_window() || congestion_.in_outage();
  };
  if (!wait_for(slot_freed_, lock, cancel, has_room)) {
    return cancelled();
  }
  weight_ += kLargeRequestWeight;
  return Slot(this);
}

void UploadAdmission::leave() {
  const MutexLock lock(mutex_);
  weight_ -= kLargeRequestWeight;
  slot_freed_.notify_one();
}

}  // namespace feedline
