#include "app/supervisor/keeper.h"

#include <sys/socket.h>
#include <sys/wait.h>

#include <csignal>

#include "base/log.h"
#include "base/socket.h"

namespace feedline {
namespace {

/// A strike is a worker that never got to serve, or that crashed right after. One that was killed from
/// outside while it served says nothing about the next.
constexpr unsigned kMaxStrikes = 5;
constexpr Duration kProbation = 5s;
constexpr Duration kPausePerStrike = 100ms;

/// Opening a cache of many terabytes looks at each of its files.
constexpr Duration kStartLimit = 5min;

/// For writing out the index.
constexpr Duration kExitGrace = 5s;
constexpr Duration kWatchInterval = 20ms;

}  // namespace

Keeper::Keeper(Settings settings, std::string socket, Mounts& mounts, const EndpointListener& listener)
    : settings_(std::move(settings)),
      socket_(std::move(socket)),
      mounts_(mounts),
      listener_(listener),
      thread_([this] { keep(); }) {}

void Keeper::welcome(Channel link, int pid) {
  const MutexLock lock(mutex_);
  if (std::exchange(expecting_, false)) {
    link_ = std::move(link);
    worker_pid_ = pid;
    changed_.notify_all();
  }
}

Result<Message> Keeper::call(const Message& command, const Cancel& cancel, std::span<const int> descriptors,
                             const Listener& listener) {
  // A command that kills each worker must not keep the mounts from having one. So it gives up before the
  // keeper does, whose count may be one behind.
  constexpr unsigned kMaxQuickDeaths = 3 * kMaxStrikes;
  for (unsigned quick_deaths = 0;
       quick_deaths < kMaxQuickDeaths && std::min(quick_deaths, strikes_.load()) < kMaxStrikes - 2;) {
    Channel channel = FL_TRY(open_call(cancel));
    const Instant start = SteadyClock::now();
    Result<Message> answer =
        channel.send(command, descriptors).and_then([&] { return channel.receive(cancel); });
    while (answer && listener && listener(*answer)) {
      answer = cancel() ? cancelled() : channel.receive(cancel);
    }
    if (answer || answer.error().kind != ErrorKind::unavailable) {
      return answer;
    }
    quick_deaths = SteadyClock::now() - start < kProbation ? quick_deaths + 1 : 0;
    std::this_thread::sleep_for(kWatchInterval);
  }
  return fail(ErrorKind::failed, "the worker keeps dying during this command. The log says why");
}

Result<> Keeper::restart(const Cancel& cancel) {
  MutexLock lock(mutex_);
  // One that is starting just now may be of the old release.
  const bool settled = wait_for(changed_, lock, cancel, [&] { return ready_ || problem_; });
  if (settled && !stopping_) {
    restart_wanted_ = true;
    ready_ = false;
    problem_.reset();
    changed_.notify_all();
  }
  if (!settled || !wait_for(changed_, lock, cancel, [&] { return ready_ || problem_; })) {
    return cancelled();
  }
  return problem_ ? std::unexpected(*problem_) : Result<>();
}

void Keeper::stop() {
  {
    const MutexLock lock(mutex_);
    stopping_ = true;
    problem_ = problem_.value_or(Error{.message = "the daemon is stopping"});
    changed_.notify_all();
  }
  thread_ = {};
}

std::optional<Error> Keeper::failure_to_start() {
  const MutexLock lock(mutex_);
  return served_ == 0 && !stopping_ ? problem_ : std::nullopt;
}

std::uint64_t Keeper::restarts() {
  const MutexLock lock(mutex_);
  return std::max<std::uint64_t>(served_, 1) - 1;
}

bool Keeper::can_expect_worker() {
  const MutexLock lock(mutex_);
  return !settings_.external_worker || link_.has_value();
}

void Keeper::keep() {
  for (;;) {
    const Ending ending = run_worker();
    MutexLock lock(mutex_);
    if (stopping_) {
      return;
    }
    if (std::exchange(restart_wanted_, false)) {
      strikes_ = 0;
      continue;
    }
    strikes_ = ending.is_strike ? strikes_ + 1 : 0;
    if (served_ == 0 && !settings_.external_worker) {
      problem_ = Error{.message = ending.cause};
      changed_.notify_all();
      return;
    }
    lock.unlock();
    if (strikes_ < kMaxStrikes) {
      log::warning("{}. {} another", ending.cause, settings_.external_worker ? "Waiting for" : "Starting");
      std::this_thread::sleep_for(strikes_.load() * kPausePerStrike);
    } else {
      give_up(ending.cause);
      strikes_ = 0;
    }
  }
}

Keeper::Ending Keeper::run_worker() {
  {
    const MutexLock lock(mutex_);
    if (stopping_) {
      return {};
    }
    expecting_ = true;
  }
  if (settings_.external_worker) {
    const Result<Duration> served = attend(never_cancel);
    return {.cause = served ? "the worker has gone" : served.error().message};
  }
  Result<Child> child = Child::spawn({.arguments = {program_folder() + "/feedline-worker", socket_},
                                      .environment = current_environment(),
                                      .descriptors = {{STDERR_FILENO, STDERR_FILENO}}});
  if (!child) {
    return {.cause = child.error().message, .is_strike = true};
  }
  const Cancel is_late = cancel_after(kStartLimit);
  const Result<Duration> life = attend([&] { return child->poll() || is_late(); });
  const int status = child->finish(kExitGrace);
  if (!life && life.error().kind != ErrorKind::unavailable) {
    return {.cause = life.error().message, .is_strike = true};
  }
  const bool killed = WIFSIGNALED(status) && (WTERMSIG(status) == SIGKILL || WTERMSIG(status) == SIGTERM);
  return {.cause = format_text("worker {} ended with {}", child->pid(), describe_exit(status)),
          .is_strike = !life || (!killed && *life < kProbation)};
}

Result<Duration> Keeper::attend(const Cancel& is_hopeless) {
  const Result<> up = bring_up(is_hopeless);
  const Instant ready_at = SteadyClock::now();
  MutexLock lock(mutex_);
  if (up) {
    log::info("worker {} serves", worker_pid_);
    ready_ = true;
    ++served_;
    changed_.notify_all();
    while (link_ && !link_->has_ended() &&
           !changed_.wait_for(lock, kWatchInterval, [&] { return stopping_ || restart_wanted_; })) {
    }
  }
  ready_ = expecting_ = false;
  link_.reset();
  return up.transform([&] { return SteadyClock::now() - ready_at; });
}

Result<> Keeper::bring_up(const Cancel& is_hopeless) {
  const auto is_stopping = [&] {
    const MutexLock lock(mutex_);
    return stopping_;
  };
  MutexLock lock(mutex_);
  if (!wait_for(
          changed_, lock, [&] { return is_stopping() || is_hopeless(); },
          [&] { return link_.has_value(); }) ||
      !link_) {
    return fail(ErrorKind::unavailable, "it never connected");
  }
  const Cancel lost = [&, is_late = cancel_after(kStartLimit)] { return is_stopping() || is_late(); };
  Channel& link = *link_;
  lock.unlock();
  FL_TRY(link.send(settings_));
  FL_TRY(expect<Done>(link.receive(lost)));
  const auto order = [&](const Message& command, std::span<const int> descriptors) -> Result<> {
    lock.lock();
    Channel channel = FL_TRY(dial());
    lock.unlock();
    FL_TRY(channel.send(command, descriptors));
    return expect<Done>(channel.receive(lost)).transform([](const Done&) {});
  };
  for (const Mounts::Handle& mounted : mounts_.all()) {
    FL_TRY(order(mounted->attach, mounted->connection->descriptors())
               .transform_error(about(mounted->attach.mount.folder)));
  }
  FL_TRY(order(listener_.endpoint, listener_.descriptors()));
  return order(Resume(), {});
}

/// Returns at a restart or a stop.
void Keeper::give_up(const std::string& cause) {
  const std::string message = format_text(
      "no worker stays up, after {} tries: {}. Reads fail until `feedline restart`", kMaxStrikes, cause);
  log::error("{}", message);
  for (const Mounts::Handle& mounted : mounts_.all()) {
    mounted->connection->refuse_requests(true);
  }
  {
    MutexLock lock(mutex_);
    problem_ = Error{.message = message};
    changed_.notify_all();
    changed_.wait(lock, [&] { return stopping_ || std::exchange(restart_wanted_, false); });
  }
  for (const Mounts::Handle& mounted : mounts_.all()) {
    mounted->connection->refuse_requests(false);
  }
}

Result<Channel> Keeper::open_call(const Cancel& cancel) {
  MutexLock lock(mutex_);
  if (!wait_for(changed_, lock, cancel, [&] { return ready_ || problem_; })) {
    return cancelled();
  }
  return problem_ ? std::unexpected(*problem_) : dial();
}

/// Needs mutex_. If the worker has just died, the channel has ended.
Result<Channel> Keeper::dial() {
  auto [ours, theirs] = FL_TRY(socket_pair(SOCK_STREAM));
  if (link_) {
    std::ignore = link_->send(Call(), std::array{theirs.get()});
  }
  return Channel(std::move(ours));
}

}  // namespace feedline
