#include "app/supervisor/worker_monitor.h"

#include <sys/socket.h>
#include <sys/wait.h>

#include <csignal>

#include "base/log.h"
#include "os/unix_socket.h"

namespace feedline {
namespace {

/// A failure is a worker that never became ready, or that crashed right afterwards. A worker that was killed
/// from outside is no failure, since it says nothing about the next one.
constexpr unsigned kMaxFailures = 5;
constexpr Duration kMinHealthyUptime = 5s;
constexpr Duration kBackoffPerFailure = 100ms;

/// Opening a cache of many terabytes is slow, since it looks at each file.
constexpr Duration kWorkerStartTimeout = 5min;

/// The time that an exiting worker gets to write out the cache's index.
constexpr Duration kExitGrace = 5s;
constexpr Duration kWorkerPollInterval = 20ms;

}  // namespace

WorkerMonitor::WorkerMonitor(Settings settings, std::string socket, DaemonMounts& mounts,
                             const ListeningSockets& sockets)
    : settings_(std::move(settings)),
      socket_(std::move(socket)),
      mounts_(mounts),
      sockets_(sockets),
      thread_([this] { run(); }) {}

void WorkerMonitor::accept_worker(ControlChannel channel, int pid) {
  const MutexLock lock(mutex_);
  if (std::exchange(expects_hello_, false)) {
    worker_channel_ = std::move(channel);
    worker_pid_ = pid;
    changed_.notify_all();
  }
}

Result<Message> WorkerMonitor::call(const Message& command, const Cancel& cancel,
                                    std::span<const int> descriptors, const OnProgress& on_progress) {
  // A command that crashes every worker must not leave the mounts without one. So the command gives up before
  // the monitor does, whose count of failures may be one behind.
  constexpr unsigned kMaxQuickDeaths = 3 * kMaxFailures;
  for (unsigned quick_deaths = 0;
       quick_deaths < kMaxQuickDeaths && std::min(quick_deaths, failures_.load()) < kMaxFailures - 2;) {
    ControlChannel channel = FL_TRY(wait_and_open_channel(cancel));
    const Instant start = SteadyClock::now();
    Result<Message> response = channel.call(command, cancel, descriptors, on_progress);
    if (!failed_as(response, ErrorKind::unavailable)) {
      return response;
    }
    quick_deaths = SteadyClock::now() - start < kMinHealthyUptime ? quick_deaths + 1 : 0;
    std::this_thread::sleep_for(kWorkerPollInterval);
  }
  return fail(ErrorKind::failed, "the worker keeps dying during this command. The log says why");
}

Result<> WorkerMonitor::restart(const Cancel& cancel) {
  MutexLock lock(mutex_);
  const auto is_settled = [&] FL_REQUIRES(mutex_) { return ready_ || problem_; };
  // A worker that is starting just now may be of the old release, so let it start and replace it too.
  const bool settled = wait_for(changed_, lock, cancel, is_settled);
  if (settled && !stopping_) {
    restart_wanted_ = true;
    ready_ = false;
    problem_.reset();
    changed_.notify_all();
  }
  if (!settled || !wait_for(changed_, lock, cancel, is_settled)) {
    return cancelled();
  }
  return problem_ ? std::unexpected(*problem_) : Result<>();
}

void WorkerMonitor::stop() {
  {
    const MutexLock lock(mutex_);
    stopping_ = true;
    problem_ = problem_.value_or(Error{.message = "the daemon is stopping"});
    changed_.notify_all();
  }
  thread_ = {};
}

std::optional<Error> WorkerMonitor::failure_to_start() {
  const MutexLock lock(mutex_);
  return ready_count_ == 0 && !stopping_ ? problem_ : std::nullopt;
}

std::uint64_t WorkerMonitor::restarts() {
  const MutexLock lock(mutex_);
  return std::max<std::uint64_t>(ready_count_, 1) - 1;
}

bool WorkerMonitor::has_ready_worker() {
  const MutexLock lock(mutex_);
  return ready_;
}

bool WorkerMonitor::can_expect_worker() {
  const MutexLock lock(mutex_);
  return !settings_.external_worker || worker_channel_.has_value();
}

void WorkerMonitor::run() {
  for (;;) {
    const WorkerExit ended = run_worker();
    MutexLock lock(mutex_);
    if (stopping_) {
      return;
    }
    if (std::exchange(restart_wanted_, false)) {
      failures_ = 0;
      continue;
    }
    failures_ = ended.is_failure ? failures_ + 1 : 0;
    if (ready_count_ == 0 && !settings_.external_worker) {
      problem_ = Error{.message = ended.cause};
      changed_.notify_all();
      return;
    }
    lock.unlock();
    if (failures_ < kMaxFailures) {
      log::warning("{}. {} another", ended.cause, settings_.external_worker ? "Waiting for" : "Starting");
      std::this_thread::sleep_for(failures_.load() * kBackoffPerFailure);
    } else {
      refuse_until_restart(ended.cause);
      failures_ = 0;
    }
  }
}

WorkerMonitor::WorkerExit WorkerMonitor::run_worker() {
  {
    const MutexLock lock(mutex_);
    if (stopping_) {
      return {};
    }
    expects_hello_ = true;
  }
  if (settings_.external_worker) {
    const Result<Duration> served = monitor_worker(never_cancel);
    return {.cause = served ? "the worker has gone" : served.error().message};
  }
  Result<ChildProcess> child =
      ChildProcess::spawn({.arguments = {program_folder() + "/feedline-worker", socket_},
                           .environment = current_environment(),
                           .descriptors = {{STDERR_FILENO, STDERR_FILENO}}});
  if (!child) {
    return {.cause = child.error().message, .is_failure = true};
  }
  const Cancel is_late = cancel_after(kWorkerStartTimeout);
  const Result<Duration> uptime = monitor_worker([&] { return child->poll() || is_late(); });
  const int status = child->finish(kExitGrace);
  if (!uptime && uptime.error().kind != ErrorKind::unavailable) {
    return {.cause = uptime.error().message, .is_failure = true};
  }
  const bool killed = WIFSIGNALED(status) && (WTERMSIG(status) == SIGKILL || WTERMSIG(status) == SIGTERM);
  return {.cause = format_text("worker {} ended with {}", child->pid(), describe_exit(status)),
          .is_failure = !uptime || (!killed && *uptime < kMinHealthyUptime)};
}

Result<Duration> WorkerMonitor::monitor_worker(const Cancel& should_abort) {
  const Result<> initialized = initialize_worker(should_abort);
  const Instant ready_at = SteadyClock::now();
  MutexLock lock(mutex_);
  if (initialized) {
    log::info("worker {} serves", worker_pid_);
    ready_ = true;
    ++ready_count_;
    changed_.notify_all();
    while (worker_channel_ && !worker_channel_->is_closed() &&
           !changed_.wait_for(lock, kWorkerPollInterval,
                              [&] FL_REQUIRES(mutex_) { return stopping_ || restart_wanted_; })) {
    }
  }
  ready_ = expects_hello_ = false;
  worker_channel_.reset();
  return initialized.transform([&] { return SteadyClock::now() - ready_at; });
}

Result<> WorkerMonitor::initialize_worker(const Cancel& should_abort) {
  const auto is_stopping = [&] {
    const MutexLock lock(mutex_);
    return stopping_;
  };
  MutexLock lock(mutex_);
  if (!wait_for(
          changed_, lock, [&] { return is_stopping() || should_abort(); },
          [&] FL_REQUIRES(mutex_) { return worker_channel_.has_value(); }) ||
      !worker_channel_) {
    return fail(ErrorKind::unavailable, "it never connected");
  }
  const Cancel timed_out = [&, is_late = cancel_after(kWorkerStartTimeout)] {
    return is_stopping() || is_late();
  };
  ControlChannel& worker = *worker_channel_;
  lock.unlock();
  FL_TRY(expect<Done>(worker.call(settings_, timed_out)));
  const auto run_command = [&](const Message& command, std::span<const int> descriptors) -> Result<> {
    MutexLock opening(mutex_);
    ControlChannel channel = FL_TRY(open_channel());
    opening.unlock();
    return expect<Done>(channel.call(command, timed_out, descriptors)).transform([](const Done&) {});
  };
  for (const DaemonMounts::Handle& mounted : mounts_.fuse_mounts()) {
    FL_TRY(run_command(mounted->attach, mounted->connection->descriptors())
               .transform_error(with_context(mounted->attach.mount.folder)));
  }
  FL_TRY(run_command(sockets_.endpoint, sockets_.descriptors()));
  return run_command(ResumeWorkspaces(), {});
}

/// Fails the mounts' requests, and returns at the next restart or stop.
void WorkerMonitor::refuse_until_restart(const std::string& cause) {
  const std::string message = format_text(
      "no worker stays up, after {} tries: {}. Reads fail until `feedline restart`", kMaxFailures, cause);
  log::error("{}", message);
  for (const DaemonMounts::Handle& mounted : mounts_.fuse_mounts()) {
    mounted->connection->refuse_requests(true);
  }
  {
    MutexLock lock(mutex_);
    problem_ = Error{.message = message};
    changed_.notify_all();
    changed_.wait(lock,
                  [&] FL_REQUIRES(mutex_) { return stopping_ || std::exchange(restart_wanted_, false); });
  }
  for (const DaemonMounts::Handle& mounted : mounts_.fuse_mounts()) {
    mounted->connection->refuse_requests(false);
  }
}

Result<ControlChannel> WorkerMonitor::wait_and_open_channel(const Cancel& cancel) {
  MutexLock lock(mutex_);
  if (!wait_for(changed_, lock, cancel, [&] FL_REQUIRES(mutex_) { return ready_ || problem_; })) {
    return cancelled();
  }
  return problem_ ? std::unexpected(*problem_) : open_channel();
}

/// Opens a channel for one command. If the worker has just died, the channel is already closed.
Result<ControlChannel> WorkerMonitor::open_channel() {
  auto [ours, theirs] = FL_TRY(socket_pair(SOCK_STREAM));
  if (worker_channel_) {
    std::ignore = worker_channel_->send(CommandSocket(), std::array{theirs.get()});
  }
  return ControlChannel(std::move(ours));
}

}  // namespace feedline
