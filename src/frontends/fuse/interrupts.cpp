#include "frontends/fuse/interrupts.h"

#include "frontends/fuse/kernel/kernel_messages.h"

namespace feedline::fuse {

void Interrupts::add(std::uint64_t request) {
  if (const MutexLock lock(mutex_); requests_.insert(request).second) {
    ++counter_of(request);
  }
  // If the reply comes after this check, its sender sees the counter and removes the request.
  if (!awaits_reply(device_, request)) {
    remove(request);
  }
}

void Interrupts::remove(std::uint64_t request) {
  if (counter_of(request) != 0) {
    const MutexLock lock(mutex_);
    counter_of(request) -= static_cast<std::uint32_t>(requests_.erase(request));
  }
}

bool Interrupts::contains(std::uint64_t request) {
  if (counter_of(request) == 0) {
    return false;
  }
  const MutexLock lock(mutex_);
  return requests_.contains(request);
}

}  // namespace feedline::fuse
