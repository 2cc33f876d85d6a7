#pragma once

#include <optional>
#include <thread>

#include "app/supervisor/daemon_mounts.h"
#include "app/supervisor/listening_sockets.h"
#include "base/condition_variable.h"
#include "base/mutex.h"
#include "control/control_channel.h"

namespace feedline {

/// Starts a worker, hands it every mount and the listening sockets, and replaces it when it exits. With
/// --external-worker it waits for workers that another program starts. Commands reach the worker through
/// `call`. Thread-safe.
class WorkerMonitor {
 public:
  /// `socket` is where a worker finds the supervisor.
  WorkerMonitor(Settings settings, std::string socket, DaemonMounts& mounts, const ListeningSockets& sockets);
  WorkerMonitor(WorkerMonitor&&) = delete;
  ~WorkerMonitor() { stop(); }

  /// Takes the connection on which a worker has sent WorkerHello.
  void accept_worker(ControlChannel channel, int pid);

  /// Runs a command in the worker, and returns the final response. If the worker dies first, the command is
  /// sent to the next worker, so it must be idempotent.
  Result<Message> call(const Message& command, const Cancel& cancel, std::span<const int> descriptors = {},
                       const OnProgress& on_progress = ignore_progress);

  /// Replaces the worker, and returns when the new one serves.
  Result<> restart(const Cancel& cancel);

  /// Returns when the worker has exited. `call` fails from then on.
  void stop();

  /// Why the first worker could not start, if so.
  std::optional<Error> failure_to_start();

  std::uint64_t restarts();
  bool has_ready_worker();

  /// Whether a worker is connected or sure to come. An external worker that has exited may never return.
  bool can_expect_worker();

 private:
  /// Why a worker exited.
  struct WorkerExit {
    std::string cause;
    bool is_failure = false;
  };

  void run();
  WorkerExit run_worker();

  /// Follows one worker from its WorkerHello to its exit, and returns how long it served.
  Result<Duration> monitor_worker(const Cancel& should_abort);
  Result<> initialize_worker(const Cancel& should_abort);
  void refuse_until_restart(const std::string& cause);
  Result<ControlChannel> wait_and_open_channel(const Cancel& cancel);
  Result<ControlChannel> open_channel() FL_REQUIRES(mutex_);

  const Settings settings_;
  const std::string socket_;
  DaemonMounts& mounts_;
  const ListeningSockets& sockets_;

  std::atomic<unsigned> failures_ = 0;  // In a row. Only thread_ changes it.

  Mutex mutex_;
  ConditionVariable changed_;
  // Only thread_ resets it, so that thread may hold a reference to it without the lock.
  std::optional<ControlChannel> worker_channel_ FL_GUARDED_BY(mutex_);
  int worker_pid_ FL_GUARDED_BY(mutex_) = 0;
  bool expects_hello_ FL_GUARDED_BY(mutex_) = false;
  bool ready_ FL_GUARDED_BY(mutex_) = false;
  bool restart_wanted_ FL_GUARDED_BY(mutex_) = false;
  bool stopping_ FL_GUARDED_BY(mutex_) = false;
  std::uint64_t ready_count_ FL_GUARDED_BY(mutex_) = 0;  // How many workers have become ready.
  std::optional<Error> problem_ FL_GUARDED_BY(mutex_);   // Why no worker will come.

  std::jthread thread_;
};

}  // namespace feedline
