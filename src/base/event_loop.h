// What runs the fibers. Private to base/: fiber.h is the interface.
//
// One thread at a time drives a loop: it waits for descriptors and timers, and resumes the fibers that are
// ready. If a fiber keeps that thread for long, as in a slow system call, the loop is handed to another
// thread. The first finishes that fiber's turn, and then stands by.
#pragma once

#include <condition_variable>
#include <deque>
#include <map>
#include <optional>
#include <unordered_map>

#include "base/fiber.h"
#include "base/fiber_stack.h"
#include "base/thread_group.h"

namespace feedline {

class EventLoop;

class Fiber {
 public:
  /// Takes a fiber that has ended on this thread, or makes one. Null if there is no memory for its stack.
  static std::unique_ptr<Fiber> create(FiberGroup& group, FiberGroup::Work work);

  /// The fiber that is running on this thread, if any.
  static Fiber* current();

  /// The same, but null while a Mutex is held, which only the thread that locked it may unlock.
  static Fiber* suspendable();

  /// Runs the fiber on this thread until it ends or is suspended. A suspended fiber belongs to its loop.
  static void resume(std::unique_ptr<Fiber> fiber);

  /// The fiber itself calls this. It may go on before `deadline` for no reason.
  void suspend_until(Instant deadline);

  /// The fiber's event loop. Only the fiber may make the first call, which chooses the loop if none was
  /// given.
  EventLoop& loop();
  void set_loop(EventLoop& loop) { loop_ = &loop; }

 private:
  friend class EventLoop;

  static void main(void* self);

  std::unique_ptr<FiberStack> stack_;
  FiberGroup* group_ = nullptr;
  FiberGroup::Work work_;
  bool has_ended_ = false;
  EventLoop* loop_ = nullptr;
  Instant deadline_;

  // The loop's mutex guards these.
  std::optional<std::multimap<Instant, Fiber*>::iterator> timer_;  // Set while the fiber is suspended.
  bool has_early_wake_ = false;                                    // It was woken while it was not suspended.
  bool has_descriptor_event_ = false;
};

class EventLoop {
 public:
  /// The process's loops take turns.
  static EventLoop& next();

  /// If this thread drives a loop, another thread takes over.
  static void hand_over_from_this_thread();

  EventLoop();
  EventLoop(EventLoop&&) = delete;
  ~EventLoop();

  /// These take a new fiber, and one that has just been suspended.
  void add(std::unique_ptr<Fiber> fiber);
  void add_suspended(std::unique_ptr<Fiber> fiber);

  void wake(Fiber& fiber);

  /// `fiber` is the caller.
  bool wait_for_descriptors(Fiber& fiber, std::span<pollfd> descriptors, Instant deadline);

  /// Hands the loop over if it has been in one fiber since the last call. Returns whether it has done any
  /// work meanwhile.
  bool check_progress();

 private:
  using Lock = std::unique_lock<std::mutex>;

  // All of these need mutex_.
  void make_ready(Fiber& fiber);
  void wake_locked(Fiber& fiber);
  void hand_over();
  void drive(Lock& lock);
  void poll(Lock& lock);

  void run_thread();

  const int epoll_;
  const int wake_event_;

  std::mutex mutex_;  // Guards all that follows. It is no Mutex, since those are built on top of this.
  std::deque<Fiber*> ready_;
  std::multimap<Instant, Fiber*> suspended_;  // By their deadlines.
  std::unordered_map<int, Fiber*> by_descriptor_;
  std::optional<Instant> polling_until_;  // Set while the thread sleeps in epoll, and has not been woken.
  bool has_started_ = false;
  bool needs_driver_ = false;
  bool is_in_fiber_ = false;
  bool is_stopping_ = false;
  std::uint64_t handovers_ = 0;
  std::uint64_t resumes_ = 0;
  std::uint64_t resumes_at_check_ = 0;
  unsigned standby_threads_ = 0;
  std::condition_variable driver_needed_;
  ThreadGroup threads_;
};

}  // namespace feedline
