#include "base/event_loop.h"

#include <sched.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <array>
#include <vector>

namespace feedline {
namespace {

/// At the processor time that a byte takes over TLS, this many loops fill a link of 400 Gbit/s.
constexpr unsigned kMaxEventLoops = 96;

/// Longer than any fiber computes in one turn, and short against the latency of a source.
constexpr Duration kProgressInterval = 10ms;

constexpr Duration kStandbyTimeout = 5s;
constexpr std::size_t kEventsAtOnce = 128;

/// The loop that this thread drives, or drove until a handover.
struct DrivenLoop {
  EventLoop* loop = nullptr;
  std::uint64_t handovers = 0;
};
thread_local DrivenLoop driven_loop;  // NOLINT(cppcoreguidelines-avoid-non-const-global-variables)

/// The process's loops, and the thread that checks their progress. That thread sleeps while all are idle.
class EventLoops {
 public:
  static EventLoops& instance() {
    static EventLoops loops;
    return loops;
  }

  EventLoops(EventLoops&&) = delete;
  ~EventLoops() {
    is_stopping_ = true;
    on_activity();
  }

  EventLoop& next() {
    Slot& slot = slots_[next_++ % slots_.size()];
    std::call_once(slot.created, [&] {
      slot.loop = std::make_unique<EventLoop>();
      slot.exists = true;
    });
    return *slot.loop;
  }

  void on_activity() {
    if (!is_active_ && !is_active_.exchange(true)) {
      is_active_.notify_one();
    }
  }

 private:
  struct Slot {
    std::once_flag created;
    std::atomic<bool> exists = false;
    std::unique_ptr<EventLoop> loop;
  };

  EventLoops() = default;

  void monitor() {
    for (is_active_.wait(false); !is_stopping_; is_active_.wait(false)) {
      std::this_thread::sleep_for(kProgressInterval);
      is_active_ = false;
      for (Slot& slot : slots_) {
        if ((slot.exists && slot.loop->check_progress()) || is_stopping_) {
          is_active_ = true;
        }
      }
    }
  }

  std::atomic<std::size_t> next_ = 0;
  std::atomic<bool> is_active_ = false;
  std::atomic<bool> is_stopping_ = false;
  std::vector<Slot> slots_ = std::vector<Slot>(std::min(usable_cores(), kMaxEventLoops));
  std::jthread monitor_{[this] { monitor(); }};
};

}  // namespace

EventLoop& EventLoop::next() {
  return EventLoops::instance().next();
}

FL_OPAQUE void EventLoop::hand_over_from_this_thread() {
  if (EventLoop* loop = std::exchange(driven_loop.loop, nullptr)) {
    const Lock lock(loop->mutex_);
    if (loop->handovers_ == driven_loop.handovers) {
      loop->hand_over();
    }
  }
}

EventLoop::EventLoop()
    : epoll_(::epoll_create1(EPOLL_CLOEXEC)), wake_event_(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  // Each write makes an edge, so the counter is never read.
  epoll_event event{.events = EPOLLIN | EPOLLET, .data = {.fd = wake_event_}};
  if (::epoll_ctl(epoll_, EPOLL_CTL_ADD, wake_event_, &event) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot make an event loop");
  }
}

EventLoop::~EventLoop() {
  {
    const Lock lock(mutex_);
    is_stopping_ = true;
    ::eventfd_write(wake_event_, 1);
    driver_needed_.notify_all();
  }
  threads_.join();
  ::close(wake_event_);
  ::close(epoll_);
}

void EventLoop::add(std::unique_ptr<Fiber> fiber) {
  fiber->set_loop(*this);
  const Lock lock(mutex_);
  make_ready(*fiber.release());
}

void EventLoop::add_suspended(std::unique_ptr<Fiber> owned) {
  Fiber& fiber = *owned.release();
  const Lock lock(mutex_);
  if (std::exchange(fiber.has_early_wake_, false)) {
    make_ready(fiber);
    return;
  }
  fiber.timer_ = suspended_.emplace(fiber.deadline_, &fiber);
  if (!std::exchange(has_started_, true)) {
    hand_over();
  } else if (polling_until_ && fiber.deadline_ < *polling_until_) {
    polling_until_.reset();
    ::eventfd_write(wake_event_, 1);
  }
}

void EventLoop::wake(Fiber& fiber) {
  const Lock lock(mutex_);
  wake_locked(fiber);
}

void EventLoop::wake_locked(Fiber& fiber) {
  if (const auto timer = std::exchange(fiber.timer_, std::nullopt)) {
    suspended_.erase(*timer);
    make_ready(fiber);
  } else {
    fiber.has_early_wake_ = true;
  }
}

void EventLoop::make_ready(Fiber& fiber) {
  ready_.push_back(&fiber);
  if (!std::exchange(has_started_, true)) {
    hand_over();
  } else if (std::exchange(polling_until_, std::nullopt)) {
    ::eventfd_write(wake_event_, 1);
  }
}

bool EventLoop::wait_for_descriptors(Fiber& fiber, std::span<pollfd> descriptors, Instant deadline) {
  Lock lock(mutex_);
  fiber.has_descriptor_event_ = false;
  for (const pollfd& descriptor : descriptors) {
    by_descriptor_[descriptor.fd] = &fiber;
  }
  lock.unlock();
  bool is_watched = true;
  for (const pollfd& descriptor : descriptors) {
    epoll_event event{.events = static_cast<std::uint32_t>(descriptor.events) | EPOLLONESHOT,
                      .data = {.fd = descriptor.fd}};
    // A descriptor stays registered after its event, until it is closed.
    is_watched = (::epoll_ctl(epoll_, EPOLL_CTL_MOD, descriptor.fd, &event) == 0 ||
                  ::epoll_ctl(epoll_, EPOLL_CTL_ADD, descriptor.fd, &event) == 0) &&
                 is_watched;
  }
  fiber.suspend_until(is_watched ? deadline : std::min(deadline, SteadyClock::now() + 1ms));
  lock.lock();
  for (const pollfd& descriptor : descriptors) {
    by_descriptor_.erase(descriptor.fd);
  }
  return fiber.has_descriptor_event_ || !is_watched || SteadyClock::now() < deadline;
}

bool EventLoop::check_progress() {
  const Lock lock(mutex_);
  const bool has_resumed = std::exchange(resumes_at_check_, resumes_) != resumes_;
  // The second case is a thread that could not be started.
  if ((is_in_fiber_ && !has_resumed) || (needs_driver_ && standby_threads_ == 0)) {
    hand_over();
  }
  return has_resumed || needs_driver_;
}

void EventLoop::hand_over() {
  ++handovers_;
  needs_driver_ = true;
  is_in_fiber_ = false;
  if (standby_threads_ > 0) {
    driver_needed_.notify_one();
  } else if (!is_stopping_ && threads_.spawn([this] { run_thread(); })) {
    ++standby_threads_;
  }
  EventLoops::instance().on_activity();
}

void EventLoop::run_thread() {
  // A thread inherits the policy of the one that starts it, which may be any.
  const sched_param no_priority{};
  ::sched_setscheduler(0, SCHED_OTHER, &no_priority);
  Lock lock(mutex_);
  while (driver_needed_.wait_for(lock, kStandbyTimeout, [&] { return needs_driver_ || is_stopping_; }) &&
         !is_stopping_) {
    needs_driver_ = false;
    --standby_threads_;
    drive(lock);
    ++standby_threads_;
  }
  --standby_threads_;
}

void EventLoop::drive(Lock& lock) {
  const std::uint64_t handovers = handovers_;
  driven_loop = {.loop = this, .handovers = handovers};
  while (handovers_ == handovers && !is_stopping_) {
    poll(lock);
    // Fibers that become ready meanwhile wait for the next round, so that they can't starve the descriptors.
    for (std::size_t left = ready_.size(); left > 0 && handovers_ == handovers; --left) {
      std::unique_ptr<Fiber> fiber(ready_.front());
      ready_.pop_front();
      is_in_fiber_ = true;
      if (resumes_++ == resumes_at_check_) {
        EventLoops::instance().on_activity();
      }
      lock.unlock();
      Fiber::resume(std::move(fiber));
      lock.lock();
      is_in_fiber_ = is_in_fiber_ && handovers_ != handovers;
    }
  }
  driven_loop = {};
}

void EventLoop::poll(Lock& lock) {
  int timeout_ms = 0;
  if (ready_.empty()) {
    const Instant now = SteadyClock::now();
    const Instant until =
        std::clamp(suspended_.empty() ? Instant::max() : suspended_.begin()->first, now, now + 1h);
    timeout_ms = static_cast<int>(std::chrono::ceil<std::chrono::milliseconds>(until - now).count());
    polling_until_ = until;
  }
  if (timeout_ms > 0 || !by_descriptor_.empty()) {
    std::array<epoll_event, kEventsAtOnce> events;  // NOLINT(cppcoreguidelines-pro-type-member-init)
    lock.unlock();
    const int count = ::epoll_wait(epoll_, events.data(), events.size(), timeout_ms);
    lock.lock();
    polling_until_.reset();
    for (const epoll_event& event : std::span(events).first(std::max(count, 0))) {
      if (const auto waiting = by_descriptor_.find(int{event.data.fd}); waiting != by_descriptor_.end()) {
        waiting->second->has_descriptor_event_ = true;
        wake_locked(*waiting->second);
      }
    }
  }
  polling_until_.reset();
  for (const Instant now = SteadyClock::now(); !suspended_.empty() && suspended_.begin()->first <= now;) {
    wake_locked(*suspended_.begin()->second);
  }
}

}  // namespace feedline
