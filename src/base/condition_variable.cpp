#include "base/condition_variable.h"

#include <optional>

#include "base/waiter.h"

namespace feedline {

struct ConditionVariable::Entry {
  Entry* previous = nullptr;
  Entry* next = nullptr;
  bool is_notified = false;
  std::optional<Waiter> waiter;
};

bool ConditionVariable::wait_until(Lock& lock, Instant deadline) {
  Entry entry;
  std::unique_lock list_lock(list_mutex_);
  entry.previous = std::exchange(last_, &entry);
  if (entry.previous != nullptr) {
    entry.previous->next = &entry;
  } else {
    first_ = &entry;
  }
  // A fiber that holds a mutex can't be suspended, so the waiter is made after the unlock.
  lock.unlock();
  entry.waiter.emplace();
  while (!entry.is_notified && SteadyClock::now() < deadline) {
    list_lock.unlock();
    entry.waiter->sleep_until(deadline);
    list_lock.lock();
  }
  if (!entry.is_notified) {
    unlink(entry);
  }
  list_lock.unlock();
  lock.lock();
  return entry.is_notified;
}

void ConditionVariable::notify(bool all) {
  if (first_ == nullptr) {
    return;
  }
  // A waiter takes this lock before it returns, so its entry outlives the call of `wake`.
  const std::scoped_lock list_lock(list_mutex_);
  while (Entry* entry = first_) {
    unlink(*entry);
    entry->is_notified = true;
    entry->waiter->wake();  // NOLINT(bugprone-unchecked-optional-access): set before the list is unlocked.
    if (!all) {
      return;
    }
  }
}

void ConditionVariable::unlink(Entry& entry) {
  if (entry.previous != nullptr) {
    entry.previous->next = entry.next;
  } else {
    first_ = entry.next;
  }
  (entry.next != nullptr ? entry.next->previous : last_) = entry.previous;
}

}  // namespace feedline
