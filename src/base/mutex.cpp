#include "base/mutex.h"

namespace feedline {
namespace {

thread_local unsigned held_mutexes = 0;  // NOLINT(cppcoreguidelines-avoid-non-const-global-variables)

}  // namespace

FL_OPAQUE void Mutex::lock() FL_NO_THREAD_SAFETY_ANALYSIS {
  mutex_.lock();
  ++held_mutexes;
}

FL_OPAQUE bool Mutex::try_lock() FL_NO_THREAD_SAFETY_ANALYSIS {
  const bool is_locked = mutex_.try_lock();
  held_mutexes += is_locked ? 1 : 0;
  return is_locked;
}

FL_OPAQUE void Mutex::unlock() FL_NO_THREAD_SAFETY_ANALYSIS {
  --held_mutexes;
  mutex_.unlock();
}

FL_OPAQUE bool Mutex::is_any_held() {
  return held_mutexes > 0;
}

}  // namespace feedline
