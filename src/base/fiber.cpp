#include "base/fiber.h"

#include <vector>

#include "base/event_loop.h"
#include "base/log.h"
#include "base/waiter.h"

namespace feedline {
namespace {

/// Mapping a stack and touching its first pages takes as long as a small request, so fibers are reused. Each
/// thread keeps a few, and passes the rest to the threads that start more fibers than they end.
constexpr std::size_t kSpareFibersOfThread = 4;
constexpr std::size_t kSpareFibersOfProcess = 256;

struct SpareFibers {
  std::mutex mutex;
  std::vector<std::unique_ptr<Fiber>> fibers;
};

// NOLINTBEGIN(cppcoreguidelines-avoid-non-const-global-variables)
SpareFibers spare_fibers_of_process;
thread_local std::vector<std::unique_ptr<Fiber>> spare_fibers_of_thread;
thread_local Fiber* current_fiber = nullptr;
// NOLINTEND(cppcoreguidelines-avoid-non-const-global-variables)

std::unique_ptr<Fiber> take_last(std::vector<std::unique_ptr<Fiber>>& fibers) {
  std::unique_ptr<Fiber> fiber;
  if (!fibers.empty()) {
    fiber = std::move(fibers.back());
    fibers.pop_back();
  }
  return fiber;
}

FL_OPAQUE std::unique_ptr<Fiber> take_spare_fiber() {
  if (!spare_fibers_of_thread.empty()) {
    return take_last(spare_fibers_of_thread);
  }
  const std::scoped_lock lock(spare_fibers_of_process.mutex);
  return take_last(spare_fibers_of_process.fibers);
}

FL_OPAQUE void keep_spare_fiber(std::unique_ptr<Fiber> fiber) {
  if (spare_fibers_of_thread.size() < kSpareFibersOfThread) {
    spare_fibers_of_thread.push_back(std::move(fiber));
    return;
  }
  const std::scoped_lock lock(spare_fibers_of_process.mutex);
  if (spare_fibers_of_process.fibers.size() < kSpareFibersOfProcess) {
    spare_fibers_of_process.fibers.push_back(std::move(fiber));
  }
}

}  // namespace

std::unique_ptr<Fiber> Fiber::create(FiberGroup& group, FiberGroup::Work work) {
  std::unique_ptr<Fiber> fiber = take_spare_fiber();
  if (!fiber) {
    fiber = std::make_unique<Fiber>();
    fiber->stack_ = FiberStack::create(&Fiber::main, fiber.get());
  }
  if (!fiber->stack_) {
    log::warning("cannot start a fiber: there is no memory for its stack");
    return nullptr;
  }
  ++group.fibers_;
  fiber->group_ = &group;
  fiber->work_ = std::move(work);
  fiber->has_ended_ = false;
  fiber->loop_ = nullptr;
  return fiber;
}

FL_OPAQUE Fiber* Fiber::current() {
  return current_fiber;
}

Fiber* Fiber::suspendable() {
  Fiber* fiber = Mutex::is_any_held() ? nullptr : current();
  if (fiber != nullptr) {
    fiber->loop();
  }
  return fiber;
}

FL_OPAQUE void Fiber::resume(std::unique_ptr<Fiber> fiber) {
  Fiber* const caller = std::exchange(current_fiber, fiber.get());
  fiber->stack_->enter();
  current_fiber = caller;
  if (fiber->has_ended_) {
    FiberGroup& group = *fiber->group_;
    keep_spare_fiber(std::move(fiber));
    group.on_fiber_end();
  } else {
    EventLoop& loop = fiber->loop();
    loop.add_suspended(std::move(fiber));
  }
}

void Fiber::suspend_until(Instant deadline) {
  deadline_ = deadline;
  stack_->leave();
}

EventLoop& Fiber::loop() {
  if (loop_ == nullptr) {
    loop_ = &EventLoop::next();
  }
  return *loop_;
}

void Fiber::main(void* self) {
  Fiber& fiber = *static_cast<Fiber*>(self);
  for (;;) {
    std::exchange(fiber.work_, nullptr)();
    fiber.has_ended_ = true;
    fiber.stack_->leave();
  }
}

bool FiberGroup::spawn(Work work) {
  std::unique_ptr<Fiber> fiber = Fiber::create(*this, std::move(work));
  if (!fiber) {
    return false;
  }
  EventLoop::next().add(std::move(fiber));
  return true;
}

bool FiberGroup::spawn_on_this_loop(Work work) {
  std::unique_ptr<Fiber> fiber = Fiber::create(*this, std::move(work));
  if (!fiber) {
    return false;
  }
  Fiber* caller = Fiber::current();
  (caller != nullptr ? caller->loop() : EventLoop::next()).add(std::move(fiber));
  return true;
}

bool FiberGroup::start_here(Work work) {
  std::unique_ptr<Fiber> fiber = Fiber::create(*this, std::move(work));
  if (!fiber) {
    return false;
  }
  Fiber::resume(std::move(fiber));
  return true;
}

void FiberGroup::join() {
  MutexLock lock(mutex_);
  all_ended_.wait(lock, [&] { return fibers_ == 0; });
}

void FiberGroup::on_fiber_end() {
  // Only the last fiber takes the lock, which keeps `join` from returning while the group is still in use
  // here.
  for (std::size_t fibers = fibers_; fibers > 1;) {
    if (fibers_.compare_exchange_weak(fibers, fibers - 1)) {
      return;
    }
  }
  const MutexLock lock(mutex_);
  --fibers_;
  all_ended_.notify_all();
}

bool wait_for_descriptors(std::span<pollfd> descriptors, Instant deadline) {
  if (Fiber* fiber = Fiber::suspendable()) {
    return fiber->loop().wait_for_descriptors(*fiber, descriptors, deadline);
  }
  const BlockingCall blocking;
  const timespec timeout = as_timespec(WallTime(std::max(deadline - SteadyClock::now(), Duration())));
  return ::ppoll(descriptors.data(), descriptors.size(), &timeout, nullptr) != 0;
}

void sleep_until(Instant deadline) {
  for (Waiter waiter; SteadyClock::now() < deadline;) {
    waiter.sleep_until(deadline);
  }
}

BlockingCall::BlockingCall() {
  EventLoop::hand_over_from_this_thread();
}

}  // namespace feedline
