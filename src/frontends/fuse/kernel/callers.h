// What /proc says of the threads and processes that make requests.
#pragma once

#include <sys/types.h>

#include <map>

#include "base/clock.h"
#include "base/mutex.h"

namespace feedline::fuse {

/// The process of a thread, or 0 for a thread that we can't see.
pid_t process_of(pid_t thread);

/// A thread that we can't see is assumed to have one.
bool has_fatal_signal(pid_t thread);

/// Whether a thread is exiting because a signal has ended its process. The kernel then closes the process's
/// files with the same requests as for any `close`.
bool has_died_by_signal(pid_t thread);

/// Remembers facts about callers for a moment, since one process may have thousands of requests waiting.
/// Thread-safe.
class RecentCallers {
 public:
  /// Like the function above.
  pid_t process_of(pid_t thread);

  /// Whether each thread of the process is gone, is exiting, or has a fatal signal.
  bool is_ending(pid_t process);

 private:
  using Facts = std::map<pid_t, pid_t>;

  pid_t remembered(Facts& facts, pid_t subject, pid_t (*find_out)(pid_t));

  Mutex mutex_;
  Instant expiry_ FL_GUARDED_BY(mutex_);
  Facts processes_;     // By thread. `remembered` uses both maps, under mutex_.
  Facts live_threads_;  // By process: one of its threads that goes on, or 0.
};

}  // namespace feedline::fuse
