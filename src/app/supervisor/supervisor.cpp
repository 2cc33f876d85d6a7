#include "app/supervisor/supervisor.h"

#include <poll.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>

#include "app/control/diagnosis.h"
#include "app/supervisor/final_sync.h"
#include "app/supervisor/keeper.h"
#include "base/log.h"
#include "base/overloaded.h"
#include "base/socket.h"
#include "base/thread_group.h"
#include "frontends/read_ahead.h"

namespace feedline {
namespace {

constexpr Duration kStatusLimit = 5s;
constexpr Duration kTendInterval = 1s;
constexpr std::uint64_t kMaxLogBytes = 16 * kMiB;

/// An external worker that is only being restarted is back within this time.
constexpr Duration kExternalWorkerWait = 5s;

template <class Command, class... Others>
concept OneOf = (std::same_as<Command, Others> || ...);

/// The supervisor has nothing to add to these.
template <class Command>
concept ForWorker = OneOf<Command, AddSource, RemoveSource, ListSources, DropTable, ListTables, SealVolume,
                          VerifyVolume, DeleteVolume, ListVolumes, PreloadImage, RemoveImage, ListImages>;

class Supervisor {
 public:
  Supervisor(Home home, const Settings& settings, EndpointListener endpoint, Fd listener)
      : home_(std::move(home)),
        cache_dir_(settings.cache_dir),
        listener_(std::move(listener)),
        endpoint_(std::move(endpoint)),
        mounts_(home_, settings),
        keeper_(settings, home_.socket(), mounts_, endpoint_) {}

  Result<> run(const Fd& signals) {
    const Ticker tender(kTendInterval, [this] { tend(); });
    std::optional<Error> failure;
    while (!stopping_ && !(failure = keeper_.failure_to_start())) {
      if (poll_one(signals, POLLIN, 0s) != 0) {
        take_signal(signals);
      }
      if (poll_one(listener_, POLLIN, kCancelPoll) != 0) {
        accept();
      }
    }
    stopping_ = true;
    ::unlink(home_.socket().c_str());
    mounts_.remove_served();
    keeper_.stop();
    clients_.join();
    mounts_.remove_served();
    // After a signal they stay, as they do after a crash.
    if (told_to_stop_) {
      mounts_.remove_kernels();
    }
    return failure ? std::unexpected(*failure) : Result<>();
  }

 private:
  /// Commands are still served while it sends, so that `status` and `unsent` work. Only SIGINT cuts the
  /// sending short, since service managers repeat SIGTERM or follow it with SIGHUP.
  void take_signal(const Fd& signals) {
    signalfd_siginfo signal{};
    std::ignore = ::read(signals.get(), &signal, sizeof signal);
    const bool is_first = !signalled_.exchange(true);
    if (is_first ? !clients_.spawn([this] { send_and_stop(); }) : signal.ssi_signo == SIGINT) {
      stopping_ = true;
    }
  }

  void send_and_stop() {
    // The folder answers at once, also while there is no worker.
    std::error_code error;
    if (!std::filesystem::is_empty(cache_dir_ + "/unsent", error) && !error) {
      log::info("sending what is unsent before the daemon ends. Ctrl-C ends it at once");
      Instant worker_seen = SteadyClock::now();
      const Cancel is_hopeless = [&] {
        worker_seen = keeper_.can_expect_worker() ? SteadyClock::now() : worker_seen;
        return SteadyClock::now() - worker_seen > kExternalWorkerWait;
      };
      final_sync([&](const Message& command) { return keeper_.call(command, is_hopeless); });
    }
    stopping_ = true;
  }

  void accept() {
    Result<Fd> socket = accept_owner(listener_);
    if (socket) {
      clients_.spawn([this, client = Channel(*std::move(socket))] mutable { serve(std::move(client)); });
    } else {
      log::warning("{}", socket.error().message);
      std::this_thread::sleep_for(kCancelPoll);
    }
  }

  void serve(Channel client) {
    const Result<Message> command = client.receive([&] { return stopping_.load(); });
    if (command && std::holds_alternative<Hello>(*command)) {
      keeper_.welcome(std::move(client), std::get<Hello>(*command).pid);
      return;
    }
    const Result<Message> answer =
        command.and_then([&](const Message& message) { return carry_out(message, client); });
    client.tell(answer ? *answer : Failed{answer.error()});
  }

  Result<Message> carry_out(const Message& command, const Channel& client) {
    const Cancel hung_up = [&] { return client.has_ended(); };
    const auto done = [] { return Done(); };
    return std::visit<Result<Message>>(
        Overloaded{[&](const Mount& wanted) { return mount(wanted, hung_up); },
                   [&](const Unmount& wanted) { return unmount(wanted.folder, hung_up); },
                   [&](const StartPreload& start) { return preload(start, client); },
                   [&](const Evict& evict) { return pass_on(evict, hung_up); },
                   [&](const Refresh& refresh) { return pass_on(refresh, hung_up); },
                   [&](const Sync& sync) { return pass_on(sync, hung_up); },
                   [&](const Unsent& unsent) { return pass_on(unsent, hung_up); },
                   [&](const TrySource& trial) { return pass_on(trial, hung_up); },
                   [&](const Prefetch& prefetch) { return pass_on(prefetch, hung_up); },
                   [&](const LoadTable& load) { return load_table(load, client); },
                   [&](const ForWorker auto&) { return relay(command, client); },
                   [&](const GetEndpoint&) {
                     return keeper_.call(GetStatus(), hung_up).transform([&](const Message&) {
                       return endpoint_.endpoint;
                     });
                   },
                   [&](const GetStatus&) { return status(); },
                   [&](const Restart&) { return keeper_.restart(hung_up).transform(done); },
                   [&](const Stop&) { return stop(hung_up); },
                   []<class Other>(const Other&)
                     requires(!ForWorker<Other>)
                   { return fail(ErrorKind::failed, "the daemon takes no such command"); }},
                   command);
  }

  Result<Done> mount(const Mount& wanted, const Cancel& cancel) {
    const auto about_folder = about("cannot mount on " + wanted.folder);
    if (signalled_) {
      return fail(ErrorKind::unavailable, "cannot mount on {}: the daemon is stopping", wanted.folder);
    }
    FL_TRY(mounts_.check(wanted).transform_error(about_folder));
    const Mount inspected = FL_TRY(expect<Mount>(keeper_.call(wanted, cancel)));
    const Mounts::Handle mounted = FL_TRY(mounts_.add(inspected).transform_error(about_folder));
    const Result<Done> attached =
        mounted ? expect<Done>(keeper_.call(mounted->attach, cancel, mounted->connection->descriptors()))
                : Done();
    if (!attached) {
      mounts_.abandon(mounted);
      return attached.transform_error(about_folder);
    }
    if (mounted) {
      widen_read_ahead_on(wanted.folder);
    }
    log::info("mounted {} on {} for {}", printable(wanted.source.address.text()), printable(wanted.folder),
              name_of(inspected.profile));
    return attached;
  }

  Result<Done> unmount(const std::string& folder, const Cancel& cancel) {
    const std::vector<Mounts::Handle> all = mounts_.all();
    const bool is_writable = std::ranges::any_of(all, [&](const Mounts::Handle& mounted) {
      return mounted->attach.mount.folder == folder && mounted->attach.mount.writes != Writes::none;
    });
    const Done left = is_writable ? send_unsent({.path = folder}, cancel) : Done();
    FL_TRY(mounts_.remove(folder).transform_error(about("cannot unmount " + folder)));
    return Done{left.summary.empty()
                    ? ""
                    : left.summary + "\nThe daemon goes on trying. `feedline sync` waits for it"};
  }

  Done stop(const Cancel& cancel) {
    const Done left = send_unsent({}, cancel);
    told_to_stop_ = true;
    stopping_ = true;
    ::unlink(home_.socket().c_str());
    return Done{left.summary.empty() ? ""
                                     : left.summary +
                                           "\nWhat is unsent stays in the cache, and is sent once the daemon "
                                           "runs again, as by `feedline sync`"};
  }

  /// Whatever comes of it, nothing is dropped. So it waits neither for an outage nor for a worker that is
  /// stuck.
  Done send_unsent(const Target& target, const Cancel& cancel) {
    const Status before = status();
    const bool may_have_some = before.uploads.files > 0 || !before.uploads.notices.empty() ||
                               std::ranges::any_of(before.mounts, [](const MountStatus& mount) {
                                 return mount.writes != Writes::none;
                               });
    return may_have_some && before.problem.empty()
               ? expect<Done>(pass_on(Sync{.target = target, .brief = true}, cancel)).value_or(Done())
               : Done();
  }

  template <class Command>
  Result<Message> pass_on(Command command, const Cancel& cancel) {
    command.target = FL_TRY(mounts_.resolve(command.target));
    return keeper_.call(command, cancel);
  }

  Result<Message> preload(StartPreload command, const Channel& client) {
    command.target = FL_TRY(mounts_.resolve(command.target));
    const std::string source = command.target.address.text();
    // What the survey may refuse, the user should hear of.
    const bool needs_survey = command.paths || command.replicas > 1 || command.pinned_until != WallTime() ||
                              command.target.address.is_volume();
    bool detached = false;
    const auto tell = [&](const Message& answer) {
      const Progress* progress = std::get_if<Progress>(&answer);
      if (progress != nullptr && !detached) {
        detached = command.detach && (progress->surveyed || !needs_survey);
        client.tell(detached
                        ? Done{format_text("Preloading {}. `feedline status` shows how far it is", source)}
                        : answer);
      }
      return progress != nullptr;
    };
    const Result<Done> outcome =
        expect<Done>(keeper_.call(command, [&] { return !detached && client.has_ended(); }, {}, tell));
    if (outcome) {
      log::info("{}", outcome->summary);
    } else if (outcome.error().kind != ErrorKind::cancelled) {
      log::warning("cannot preload {}", outcome.error().message);
    }
    return outcome;
  }

  Result<Message> load_table(LoadTable command, const Channel& client) {
    if (!command.path.empty()) {
      const Target behind = FL_TRY(mounts_.resolve({.path = command.path}));
      command.request.access = {.address = behind.address, .caller = behind.caller};
    }
    return relay(command, client);
  }

  Result<Message> relay(const Message& command, const Channel& client) {
    const auto pass_progress = [&](const Message& answer) {
      const bool is_progress = std::holds_alternative<Progress>(answer);
      if (is_progress) {
        client.tell(answer);
      }
      return is_progress;
    };
    return keeper_.call(command, [&] { return client.has_ended(); }, {}, pass_progress);
  }

  Status status() {
    const Instant deadline = SteadyClock::now() + kStatusLimit;
    const Result<Status> answer =
        expect<Status>(keeper_.call(GetStatus(), [&] { return SteadyClock::now() > deadline; }));
    Status status = answer.value_or(Status{.cache = {.folder = cache_dir_}});
    if (!answer) {
      status.problem =
          answer.error().kind == ErrorKind::cancelled ? "the worker does not answer" : answer.error().message;
    }
    status.supervisor_pid = ::getpid();
    status.endpoint = endpoint_.endpoint.url;
    status.flight = endpoint_.endpoint.flight_url;
    status.restarts = keeper_.restarts();
    status.stopping = signalled_;
    const std::vector<MountStatus> served = std::exchange(status.mounts, {});
    mounts_.reap();
    for (const Mounts::Handle& mounted : mounts_.all()) {
      const Mount& mount = mounted->attach.mount;
      const auto found = std::ranges::find(served, mounted->attach.id, &MountStatus::id);
      const MountStatus session = found != served.end() ? *found : MountStatus();
      if (mounted->listed) {
        status.mounts.push_back({.id = mounted->attach.id,
                                 .source = mount.source.address.text(),
                                 .folder = mount.folder,
                                 .profile = mount.profile,
                                 .ttl = mount.ttl,
                                 .passthrough = session.passthrough,
                                 .writes = mount.writes,
                                 .reads = session.reads,
                                 .uploads = session.uploads});
      }
    }
    for (const Mount& mount : mounts_.kernels()) {
      status.mounts.push_back({.source = mount.source.address.text(),
                               .folder = mount.folder,
                               .profile = mount.profile,
                               .ttl = mount.ttl,
                               .is_kernels = true});
    }
    for (MountStatus& mount : status.mounts) {
      mount.diagnosis = answer ? diagnose(mount, status) : Diagnosis();
    }
    return status;
  }

  void tend() {
    mounts_.reap();
    // Both processes hold the log open, so it is copied and emptied, not renamed.
    if (disk_bytes_of(home_.log()) > kMaxLogBytes) {
      std::error_code ignored;
      std::filesystem::copy_file(home_.log(), home_.log() + ".1",
                                 std::filesystem::copy_options::overwrite_existing, ignored);
      std::filesystem::resize_file(home_.log(), 0, ignored);
    }
  }

  const Home home_;
  const std::string cache_dir_;
  const Fd listener_;
  const EndpointListener endpoint_;
  std::atomic<bool> stopping_ = false;
  std::atomic<bool> told_to_stop_ = false;
  std::atomic<bool> signalled_ = false;
  Mounts mounts_;
  Keeper keeper_;
  ThreadGroup clients_;
};

}  // namespace

Result<> supervise(const Home& home, const Settings& settings) {
  const Fd signals = catch_stop_signals();
  FL_TRY(make_private_folder(home.state));
  const Result<Fd> lock = lock_file(home.lock());
  if (!lock && lock.error().kind == ErrorKind::unavailable) {
    return fail(ErrorKind::failed,
                "a daemon already runs for {}. Run `feedline stop`, or set another FEEDLINE_HOME",
                home.state);
  }
  if (!lock) {
    return std::unexpected(lock.error());
  }
  raise_descriptor_limit();
  std::ignore =
      ::chdir("/");  // The folder in which it was started may be one that the user wants to unmount.
  log::start("supervisor", settings.log_format);
  EndpointListener endpoint = FL_TRY(open_listener(home, settings));
  Settings for_worker = settings;
  for_worker.url = endpoint.endpoint.url;
  for_worker.flight_url = endpoint.endpoint.flight_url;
  return Supervisor(home, for_worker, std::move(endpoint), FL_TRY(listen_at(home.socket()))).run(signals);
}

}  // namespace feedline
