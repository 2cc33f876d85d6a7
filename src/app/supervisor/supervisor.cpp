#include "app/supervisor/supervisor.h"

#include <poll.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>

#include "app/supervisor/worker_monitor.h"
#include "base/log.h"
#include "base/overloaded.h"
#include "base/thread_group.h"
#include "control/diagnosis.h"
#include "control/sync_before_exit.h"
#include "net/tenant.h"
#include "os/kernel_readahead.h"
#include "os/unix_socket.h"

namespace feedline {
namespace {

constexpr Duration kStatusTimeout = 5s;
constexpr Duration kMaintenanceInterval = 1s;
constexpr std::uint64_t kMaxLogBytes = 16 * kMiB;

/// An external worker that is only being restarted is back within this time.
constexpr Duration kExternalWorkerWait = 5s;

/// Whatever runs the workers may replace the supervisor too, by signalling it and starting another.
constexpr Duration kSuccessorWait = 1min;

template <class Command, class... Others>
concept OneOf = (std::same_as<Command, Others> || ...);

/// The commands that are forwarded to the worker unchanged.
template <class Command>
concept ForWorker =
    OneOf<Command, AddSource, RemoveSource, ListSources, DropTable, ListTables, CheckTable, SealVolume,
          VerifyVolume, DeleteVolume, ListVolumes, PreloadImage, RemoveImage, ListImages>;

/// The commands that are forwarded once their target's path is resolved to a source.
template <class Command>
concept HasTarget =
    OneOf<Command, Evict, Refresh, Sync, UnsentCommand, TrySource, TryWriting, StartPrefetch, MeasureCached>;

/// Fills in the fields of a mount's status that its command chose. The worker reports the others.
MountStatus with_options(MountStatus status, const Mount& mount) {
  status.source = mount.source.address.text();
  status.folder = mount.folder;
  status.profile = mount.profile;
  status.ttl = mount.ttl;
  status.writes = mount.writes;
  status.tenant = tenant_name_in(mount.source.caller.environment);
  return status;
}

/// Adds a line of advice to the summary of a sync that left something unsent.
Done with_advice(const Done& unsent, const char* advice) {
  return {unsent.summary.empty() ? "" : unsent.summary + '\n' + advice};
}

class Supervisor {
 public:
  Supervisor(DaemonHome home, const Settings& settings, ListeningSockets sockets, Fd control_socket,
             std::vector<InheritedMount> inherited)
      : home_(std::move(home)),
        cache_dir_(settings.cache_dir),
        has_external_worker_(settings.external_worker),
        control_socket_(std::move(control_socket)),
        sockets_(std::move(sockets)),
        mounts_(home_, settings, std::move(inherited)),
        monitor_(settings, home_.socket(), mounts_, sockets_) {}

  Result<> run(const Fd& signals) {
    const PeriodicTask maintenance(kMaintenanceInterval, [this] { maintain(); });
    std::optional<Error> failure;
    while (!stopping_ && !(failure = monitor_.failure_to_start())) {
      if (poll_one(signals, POLLIN, 0s) != 0) {
        on_signal(signals);
      }
      if (poll_one(control_socket_, POLLIN, kCancelPoll) != 0) {
        accept();
      }
    }
    stopping_ = true;
    ::unlink(home_.socket().c_str());
    mounts_.unmount_all_fuse();
    monitor_.stop();
    clients_.join();
    mounts_.unmount_all_fuse();  // A command that was still running may have mounted another.
    // After a signal the EROFS mounts stay, as they do after a crash.
    if (has_stop_command_) {
      mounts_.unmount_all_erofs();
    }
    return failure ? std::unexpected(*failure) : Result<>();
  }

 private:
  /// The first signal starts the final sync. Commands are still served meanwhile, so that `status` and
  /// `unsent` work. Only SIGINT cuts the sync short, since service managers repeat SIGTERM or follow it with
  /// SIGHUP.
  void on_signal(const Fd& signals) {
    signalfd_siginfo signal{};
    std::ignore = ::read(signals.get(), &signal, sizeof signal);
    const bool is_first = !signalled_.exchange(true);
    if (is_first ? !clients_.spawn([this] { sync_and_stop(); }) : signal.ssi_signo == SIGINT) {
      stopping_ = true;
    }
  }

  void sync_and_stop() {
    const Cancel is_late = cancel_after(kSuccessorWait);
    while (has_external_worker_ && !mounts_.fuse_mounts().empty() &&
           sleep_for(kCancelPoll, [&] { return stopping_ || is_late(); })) {
    }
    // Looking at the folder is quick, and works without a worker.
    std::error_code error;
    if (!std::filesystem::is_empty(cache_dir_ + "/unsent", error) && !error) {
      log::info("sending what is unsent before the daemon ends. Ctrl-C ends it at once");
      Instant worker_seen = SteadyClock::now();
      const Cancel is_worker_gone = [&] {
        worker_seen = monitor_.can_expect_worker() ? SteadyClock::now() : worker_seen;
        return SteadyClock::now() - worker_seen > kExternalWorkerWait;
      };
      sync_before_exit([&](const Message& command) { return monitor_.call(command, is_worker_gone); });
    }
    stopping_ = true;
  }

  void accept() {
    Result<Fd> socket = accept_owner(control_socket_);
    if (socket) {
      clients_.spawn(
          [this, client = ControlChannel(*std::move(socket))] mutable { serve(std::move(client)); });
    } else {
      log::warning("{}", socket.error().message);
      std::this_thread::sleep_for(kCancelPoll);
    }
  }

  void serve(ControlChannel client) {
    const Result<Message> command = client.receive([&] { return stopping_.load(); });
    if (command && std::holds_alternative<WorkerHello>(*command)) {
      monitor_.accept_worker(std::move(client), std::get<WorkerHello>(*command).pid);
      return;
    }
    const Result<Message> response =
        command.and_then([&](const Message& message) { return execute(message, client); });
    client.try_send(response ? *response : Failed{response.error()});
  }

  Result<Message> execute(const Message& command, const ControlChannel& client) {
    const Cancel hung_up = [&] { return client.is_closed(); };
    return std::visit<Result<Message>>(
        Overloaded{[&](const Mount& wanted) { return mount(wanted, hung_up); },
                   [&](const Unmount& wanted) { return unmount(wanted.folder, hung_up); },
                   [&](const StartPreload& start) { return preload(start, client); },
                   [&](const HasTarget auto& targeted) { return resolve_and_forward(targeted, hung_up); },
                   [&](const LoadTable& load) { return load_table(load, client); },
                   [&](const ForWorker auto&) { return forward_with_progress(command, client); },
                   [&](const GetEndpoint&) {
                     // Wait until a worker serves the endpoint.
                     return monitor_.call(GetStatus(), hung_up).transform([&](const Message&) {
                       return sockets_.endpoint;
                     });
                   },
                   [&](const GetStatus&) { return status(); },
                   [&](const Restart&) { return monitor_.restart(hung_up).transform([] { return Done(); }); },
                   [&](const Stop&) { return stop(hung_up); },
                   []<class Other>(const Other&)
                     requires(!ForWorker<Other> && !HasTarget<Other>)
                   { return fail(ErrorKind::failed, "the daemon takes no such command"); }},
                   command);
  }

  Result<Done> mount(const Mount& wanted, const Cancel& cancel) {
    const auto add_context = with_context("cannot mount on " + wanted.folder);
    if (signalled_) {
      return fail(ErrorKind::unavailable, "cannot mount on {}: the daemon is stopping", wanted.folder);
    }
    FL_TRY(mounts_.check(wanted).transform_error(add_context));
    const Mount inspected = FL_TRY(expect<Mount>(monitor_.call(wanted, cancel)));
    const DaemonMounts::Handle mounted = FL_TRY(mounts_.add(inspected).transform_error(add_context));
    const Result<Done> attached =
        mounted ? expect<Done>(monitor_.call(mounted->attach, cancel, mounted->connection->descriptors()))
                : Done();
    if (!attached) {
      mounts_.roll_back(mounted);
      return attached.transform_error(add_context);
    }
    if (mounted) {
      raise_mount_readahead(wanted.folder);
    }
    log::info("mounted {} on {} for {}", printable(wanted.source.address.text()), printable(wanted.folder),
              name_of(inspected.profile));
    return attached;
  }

  Result<Done> unmount(const std::string& folder, const Cancel& cancel) {
    const bool is_writable = std::ranges::any_of(mounts_.fuse_mounts(), [&](const auto& mounted) {
      return mounted->attach.mount.folder == folder && mounted->attach.mount.writes != WriteMode::none;
    });
    const Done unsent = is_writable ? try_sync({.path = folder}, cancel) : Done();
    FL_TRY(mounts_.remove(folder).transform_error(with_context("cannot unmount " + folder)));
    return with_advice(unsent, "The daemon goes on trying. `feedline sync` waits for it");
  }

  Done stop(const Cancel& cancel) {
    const Done unsent = try_sync({}, cancel);
    has_stop_command_ = true;
    stopping_ = true;
    ::unlink(home_.socket().c_str());
    return with_advice(
        unsent,
        "What is unsent stays in the cache, and is sent once the daemon runs again, as by `feedline sync`");
  }

  /// Tries to upload the target's unsent writes. They stay on disk whatever happens, so this waits neither
  /// for an outage nor for a stuck worker.
  Done try_sync(const Target& target, const Cancel& cancel) {
    const DaemonStatus before = status();
    const bool may_have_unsent = before.uploads.files > 0 || !before.uploads.notices.empty() ||
                                 std::ranges::any_of(before.mounts, [](const MountStatus& mount) {
                                   return mount.writes != WriteMode::none;
                                 });
    if (!may_have_unsent || !before.problem.empty()) {
      return {};
    }
    return expect<Done>(resolve_and_forward(Sync{.target = target, .brief = true}, cancel)).value_or(Done());
  }

  template <class Command>
  Result<Message> resolve_and_forward(Command command, const Cancel& cancel) {
    command.target = FL_TRY(mounts_.resolve(command.target));
    return monitor_.call(command, cancel);
  }

  Result<Message> preload(StartPreload command, const ControlChannel& client) {
    command.target = FL_TRY(mounts_.resolve(command.target));
    const std::string source = command.target.address.text();
    // These preloads can be refused once their files are listed, so the user waits for the listing even with
    // --detach.
    const bool needs_listing = command.paths || command.replicas > 1 || command.pinned_until != WallTime() ||
                               command.target.address.is_volume();
    bool detached = false;
    const auto on_progress = [&](const Progress& progress) {
      if (!detached) {
        detached = command.detach && (progress.surveyed || !needs_listing);
        client.try_send(
            detached ? Done{format_text("Preloading {}. `feedline status` shows how far it is", source)}
                     : Message(progress));
      }
    };
    const Result<Done> outcome = expect<Done>(
        monitor_.call(command, [&] { return !detached && client.is_closed(); }, {}, on_progress));
    if (outcome) {
      log::info("{}", outcome->summary);
    } else if (outcome.error().kind != ErrorKind::cancelled) {
      log::warning("cannot preload {}", outcome.error().message);
    }
    return outcome;
  }

  Result<Message> load_table(LoadTable command, const ControlChannel& client) {
    if (!command.path.empty()) {
      const Target resolved = FL_TRY(mounts_.resolve({.path = command.path}));
      command.request.access = {.address = resolved.address, .caller = resolved.caller};
    }
    return forward_with_progress(command, client);
  }

  Result<Message> forward_with_progress(const Message& command, const ControlChannel& client) {
    const auto pass_progress = [&](const Progress& progress) { client.try_send(progress); };
    return monitor_.call(command, [&] { return client.is_closed(); }, {}, pass_progress);
  }

  DaemonStatus status() {
    const Result<DaemonStatus> response =
        expect<DaemonStatus>(monitor_.call(GetStatus(), cancel_after(kStatusTimeout)));
    DaemonStatus status = response.value_or(DaemonStatus{.cache = {.folder = cache_dir_}});
    if (!response) {
      status.problem = response.error().kind == ErrorKind::cancelled ? "the worker does not answer"
                                                                     : response.error().message;
    }
    status.supervisor_pid = ::getpid();
    status.endpoint = sockets_.endpoint.url;
    status.flight = sockets_.endpoint.flight_url;
    status.restarts = monitor_.restarts();
    status.stopping = signalled_;
    const std::vector<MountStatus> served = std::exchange(status.mounts, {});
    mounts_.reap();
    for (const DaemonMounts::Handle& mounted : mounts_.fuse_mounts()) {
      const auto found = std::ranges::find(served, mounted->attach.id, &MountStatus::id);
      const MountStatus session = found != served.end() ? *found : MountStatus{.id = mounted->attach.id};
      if (mounted->is_mounted) {
        status.mounts.push_back(with_options(session, mounted->attach.mount));
      }
    }
    for (const Mount& mount : mounts_.erofs_mounts()) {
      status.mounts.push_back(with_options({.is_kernels = true}, mount));
    }
    for (MountStatus& mount : status.mounts) {
      mount.diagnosis = response ? diagnose(mount, status) : Diagnosis();
    }
    return status;
  }

  void maintain() {
    mounts_.reap();
    if (!monitor_.has_ready_worker()) {
      for (const DaemonMounts::Handle& mounted : mounts_.fuse_mounts()) {
        mounted->connection->cancel_requests_of_killed_readers();
      }
    }
    // Both processes hold the log open, so it is copied and emptied, not renamed.
    if (disk_bytes_of(home_.log()) > kMaxLogBytes) {
      std::error_code ignored;
      std::filesystem::copy_file(home_.log(), home_.log() + ".1",
                                 std::filesystem::copy_options::overwrite_existing, ignored);
      std::filesystem::resize_file(home_.log(), 0, ignored);
    }
  }

  const DaemonHome home_;
  const std::string cache_dir_;
  const bool has_external_worker_;
  const Fd control_socket_;
  const ListeningSockets sockets_;
  std::atomic<bool> stopping_ = false;
  std::atomic<bool> has_stop_command_ = false;
  std::atomic<bool> signalled_ = false;
  DaemonMounts mounts_;
  WorkerMonitor monitor_;
  ThreadGroup clients_;
};

/// Returns nothing if no daemon is running.
Result<std::optional<Predecessor>> find_predecessor(const DaemonHome& home, const Settings& settings) {
  Result<Predecessor> found = Predecessor::connect(home);
  if (failed_as(found, ErrorKind::not_found)) {
    return std::nullopt;
  }
  Predecessor predecessor = FL_TRY(std::move(found).transform_error(with_context("cannot take over")));
  const std::string& cache_dir = predecessor.inheritance().settings.cache_dir;
  for (const InheritedMount& inherited : predecessor.inheritance().mounts) {
    if (const Mount& mount = inherited.attach.mount;
        mount.writes != WriteMode::none && !std::ranges::contains(settings.cache_dirs, cache_dir)) {
      return fail(ErrorKind::failed,
                  "cannot take over: what is written to {} lies in {}. Keep that --cache-dir",
                  printable(mount.folder), cache_dir);
    }
  }
  return predecessor;
}

Result<Fd> lock_daemon(const DaemonHome& home) {
  Result<Fd> locked = lock_file(home.lock());
  if (failed_as(locked, ErrorKind::unavailable)) {
    return fail(
        ErrorKind::failed,
        "a daemon already runs for {}. Run `feedline stop`, add --take-over, or set another FEEDLINE_HOME",
        home.state);
  }
  return locked;
}

}  // namespace

Result<> supervise(const DaemonHome& home, const Settings& settings, IfRunning if_running) {
  const Fd signals = catch_stop_signals();
  FL_TRY(make_private_folder(home.state));
  raise_descriptor_limit();
  std::optional<Predecessor> predecessor =
      if_running == IfRunning::take_over ? FL_TRY(find_predecessor(home, settings)) : std::nullopt;
  Fd lock = predecessor ? Fd() : FL_TRY(lock_daemon(home));
  // The user may want to unmount the folder in which the daemon was started.
  std::ignore = ::chdir("/");
  log::start("supervisor", settings.log_format);
  Inheritance inherited = predecessor ? std::move(predecessor->inheritance()) : Inheritance();
  ListeningSockets sockets = FL_TRY(open_listening_sockets(home, settings, inherited));
  inherited.sockets.clear();
  if (predecessor) {
    lock = FL_TRY(predecessor->end(home));
    predecessor.reset();
    log::info("took over {}", count_of(inherited.mounts.size(), "mount"));
  }
  Settings for_worker = settings;
  for_worker.url = sockets.endpoint.url;
  for_worker.flight_url = sockets.endpoint.flight_url;
  return Supervisor(home, for_worker, std::move(sockets), FL_TRY(listen_unix(home.socket())),
                    std::move(inherited.mounts))
      .run(signals);
}

}  // namespace feedline
