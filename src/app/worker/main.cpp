// `feedline-worker SOCKET` serves the mounts of the supervisor that listens at SOCKET.
//
// There is no orderly shutdown: the worker exits with everything still running. So a restart and a crash
// leave the same state behind, and every restart tests crash recovery.
#include <malloc.h>
#include <unistd.h>

#include <csignal>

#include "app/worker/worker.h"
#include "base/log.h"
#include "control/cache_folders.h"
#include "os/unix_socket.h"

namespace feedline {
namespace {

/// A worker whose supervisor was killed releases the cache's lock within this time.
constexpr Duration kCacheLockTimeout = 2s;
constexpr Duration kReapInterval = 100ms;
constexpr Duration kTrimInterval = 1s;

/// Makes malloc reuse large freed blocks. By default each would be mapped and unmapped, and fresh pages cost
/// more than the copy that fills them. Two arenas for each core keep the event loops and listeners apart.
void tune_allocator() {
  // NOLINTBEGIN(concurrency-mt-unsafe): there is only one thread so far.
  ::mallopt(M_MMAP_THRESHOLD, 4 * kChunkBytes);
  ::mallopt(M_TRIM_THRESHOLD, 32 * kChunkBytes);
  ::mallopt(M_ARENA_MAX, static_cast<int>(2 * usable_cores()));
  ::mallopt(M_MXFAST, 0);  // With fastbins, each large allocation would first merge them all.
  // NOLINTEND(concurrency-mt-unsafe)
}

Result<std::unique_ptr<Cache>> open_cache(const Settings& settings) {
  const Instant deadline = SteadyClock::now() + kCacheLockTimeout;
  std::vector<std::string> other_folders = settings.cache_dirs;
  std::erase(other_folders, settings.cache_dir);
  for (;;) {
    auto cache = Cache::open({.folder = settings.cache_dir,
                              .capacity = settings.cache_size,
                              .memory = settings.memory,
                              .max_bandwidth = settings.max_bandwidth,
                              .other_folders = other_folders,
                              .keep_free = settings.keep_free,
                              .tenant_quotas = settings.tenant_quotas});
    if (!failed_as(cache, ErrorKind::unavailable)) {
      return cache;
    }
    if (!sleep_for(kCancelPoll, [&] { return SteadyClock::now() > deadline; })) {
      return fail(ErrorKind::failed,
                  "{}. If another daemon uses that cache, give this one its own --cache-dir",
                  cache.error().message);
    }
  }
}

Result<> run_worker(const std::string& socket) {
  ControlChannel supervisor(FL_TRY(connect_unix(socket)));
  Settings settings = FL_TRY(expect<Settings>(supervisor.call(WorkerHello{::getpid()}, never_cancel)));
  log::start("worker", settings.log_format);
  const std::string state_folder = socket.substr(0, socket.rfind('/'));
  settle_cache_folders(settings, state_folder);
  const Result<std::unique_ptr<Cache>> cache = open_cache(settings);
  if (!cache) {
    return supervisor.send(Failed{cache.error()});
  }
  Worker worker(settings, state_folder, **cache);
  if (const Result<> joined = worker.join(); !joined) {
    return supervisor.send(Failed{joined.error()});
  }
  FL_TRY(supervisor.send(Done()));

  const PeriodicTask reaper(kReapInterval, [&] { worker.reap(); });
  const PeriodicTask trimmer(kTrimInterval, [&] { (*cache)->trim(); });
  ThreadGroup commands;
  while (supervisor.receive(never_cancel)) {
    for (Fd& command_socket : supervisor.take_descriptors()) {
      commands.spawn(
          [&worker, channel = ControlChannel(std::move(command_socket))] mutable { worker.serve(channel); });
    }
  }
  (*cache)->flush();
  ::_exit(0);
}

}  // namespace
}  // namespace feedline

int main(int count, char** arguments) {
  std::ignore = std::signal(SIGPIPE, SIG_IGN);
  std::ignore = std::signal(SIGXFSZ, SIG_IGN);
  feedline::tune_allocator();
  feedline::log::start("worker");
  if (count != 2) {
    feedline::log::error("this program is started by `feedline serve`");
    return 2;
  }
  if (const feedline::Result<> outcome = feedline::run_worker(arguments[1]); !outcome) {
    feedline::log::error("{}", outcome.error().message);
  }
  return 1;
}
