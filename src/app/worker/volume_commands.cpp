#include "app/worker/volume_commands.h"

#include "app/control/mount_variables.h"
#include "base/log.h"
#include "cache/cluster/cluster.h"

namespace feedline {
namespace {

constexpr Duration kTallyInterval = 100ms;
constexpr Duration kTidyInterval = 1s;
constexpr Duration kTidyLimit = 1min;
constexpr Duration kAnnounceLimit = 3s;

Progress progress_from(const std::string& source, const volume::Tally& tally) {
  return {.source = source,
          .files = tally.files,
          .bytes = tally.bytes,
          .done_bytes = tally.done_bytes,
          .surveyed = tally.surveyed};
}

Result<volume::Request> request_for(const Target& target) {
  return volume::Request{.volume = FL_TRY(parse_volume_name(target.address.bucket)),
                         .store = target.store,
                         .caller = target.caller};
}

std::string describe(const std::string& name, const volume::Version& version) {
  return format_text("{}@{} ({}, {})", name, version.number, count_of(version.files, "file"),
                     format_size(version.bytes));
}

std::string note_on(volume::Swept swept) {
  return swept.has_mounted ? ". What a mount still uses is freed when that ends" : "";
}

}  // namespace

Result<Done> with_progress(const std::string& source, const Channel& channel,
                           const std::function<Result<Done>(volume::Tally&, const Cancel&)>& job) {
  volume::Tally tally;
  Result<Done> done;
  {
    std::atomic<bool> hung_up = false;
    const Ticker reporter(kTallyInterval, [&] { hung_up = !channel.send(progress_from(source, tally)); });
    done = job(tally, [&] { return hung_up.load(); });
  }
  channel.tell(progress_from(source, tally));
  return done;
}

VolumeCommands::VolumeCommands(const Settings& settings, const std::string& state_folder, Views& views,
                               NamedSources& sources)
    : settings_(settings),
      views_(views),
      sources_(sources),
      stores_(views.cache(), settings.memory,
              [this](const volume::Place& store) {
                const Target target{
                    .address = store.address, .caller = store.caller, .identity = store.identity};
                return views_.check_foreign(target).and_then([&] { return views_.open(target, {}); });
              }),
      book_(state_folder + "/volumes"),
      volumes_({.stores = stores_,
                .book = book_,
                .usual_store = settings.store,
                .look_at = std::bind_front(&VolumeCommands::look_at, this),
                .announce = std::bind_front(&VolumeCommands::announce, this)}),
      tidier_(kTidyInterval, [this] { stores_.tidy(cancel_after(kTidyLimit)); }) {}

Result<Done> VolumeCommands::seal(const SealVolume& command, const Channel& channel) {
  const std::string& name = command.request.volume.name;
  return with_progress(name, channel, [&](volume::Tally& tally, const Cancel& cancel) -> Result<Done> {
    const auto [built, is_new] = FL_TRY(
        (command.is_update
             ? volumes_.update(command.request, command.source, command.id, tally, cancel)
             : volumes_.create(command.request, command.source.value_or({}), command.id, tally, cancel))
            .transform_error(about(
                format_text("cannot {} the volume {}", command.is_update ? "update" : "create", name))));
    const Done done{is_new ? format_text("Sealed {}, and stored {} for it", describe(name, built.version),
                                         format_size(built.added_bytes))
                           : format_text("The source is unchanged since {}", describe(name, built.version))};
    log::info("{}", done.summary);
    return Done(done);
  });
}

Result<Done> VolumeCommands::verify(const volume::Request& request, const Channel& channel) {
  const std::string name = request.volume.text();
  return with_progress(name, channel, [&](volume::Tally& tally, const Cancel& cancel) -> Result<Done> {
    const auto [versions, repaired] =
        FL_TRY(volumes_.verify(request, tally, cancel).transform_error(about("the volume " + name)));
    return Done{format_text("{} is intact ({}){}", name, count_of(versions, "version"),
                            repaired == 0
                                ? ""
                                : format_text(". This machine's copy was damaged, and {} was fetched again",
                                              format_size(repaired)))};
  });
}

Result<Done> VolumeCommands::remove(const volume::Request& request, const Cancel& cancel) {
  const std::string name = request.volume.text();
  return Done{
      "Deleted " + name +
      note_on(FL_TRY(volumes_.remove(request, cancel).transform_error(about("cannot delete " + name))))};
}

Result<VolumeList> VolumeCommands::list(const ListVolumes& command, const Cancel& cancel) {
  const volume::Volumes::Listing listing = FL_TRY(volumes_.list(command.store, command.caller, cancel));
  return VolumeList{.versions = listing.versions, .problems = listing.problems};
}

Result<Mount> VolumeCommands::inspect(Mount mount, const Cancel& cancel) {
  if (mount.writes != Writes::none) {
    return fail(ErrorKind::usage, "a volume is read-only. Leave out --read-write and --write-back");
  }
  Target& source = mount.source;
  const volume::Located located = FL_TRY(
      volumes_.locate(FL_TRY(request_for(source)), cancel).transform_error(about(source.address.text())));
  source.address.bucket = VolumeName{.name = located.name, .number = located.version.number}.text();
  source.store = located.store.is_own() ? std::nullopt : std::optional(located.store.address);
  mount.volume = located;
  mount.ttl = kForever;
  mount.profile = Profile::training;
  drop_unneeded_variables(mount);
  return mount;
}

Result<Done> VolumeCommands::attach(const Attach& command, std::vector<Fd> descriptors,
                                    std::shared_ptr<Meter> meter) {
  const MutexLock lock(mutex_);
  if (descriptors.empty()) {
    return fail(ErrorKind::failed, "the mount's descriptors did not arrive. Raise the limit on open files");
  }
  if (!sessions_.contains(command.id)) {
    auto session = std::make_unique<fuse::VolumeSession>(
        std::move(descriptors.front()), command.init, settings_.resend, command.mount.source.address.text(),
        [this, located = command.mount.volume.value_or({})](const Cancel& cancel) {
          return volumes_.open(located, cancel);
        },
        std::move(meter));
    FL_TRY(session->start());
    sessions_.emplace(command.id, std::move(session));
  }
  return {};
}

Result<Done> VolumeCommands::preload(const StartPreload& command, const Channel& channel) {
  if (command.paths || command.replicas > 1 ||
      (command.pinned_until != WallTime() && command.pinned_until != WallTime::max())) {
    return fail(ErrorKind::usage,
                "a volume is preloaded whole, on this machine, until it is evicted. Leave out --from-list, "
                "--replicas and --keep-for");
  }
  const std::string source = command.target.address.text();
  const volume::Request request = FL_TRY(request_for(command.target));
  return with_progress(source, channel, [&](volume::Tally& tally, const Cancel& cancel) -> Result<Done> {
    MutexLock lock(mutex_);
    preloads_[&tally] = source;
    lock.unlock();
    const Result<volume::Version> version =
        volumes_.preload(request, tally, cancel).transform_error(about(source));
    lock.lock();
    preloads_.erase(&tally);
    return Done{format_text("All of {} is on this machine", describe(request.volume.name, FL_TRY(version)))};
  });
}

Result<Done> VolumeCommands::evict(const Target& target, const Cancel& cancel) {
  const std::string source = target.address.text();
  return Done{
      "Evicted " + source +
      note_on(FL_TRY(volumes_.evict(FL_TRY(request_for(target)), cancel).transform_error(about(source))))};
}

Result<> VolumeCommands::learn(const std::string& name, const std::string& store) {
  const std::optional<Address> address =
      store.empty() ? std::nullopt : std::optional(FL_TRY(parse_store(store)));
  if (address && address->scheme == "file") {
    return fail(ErrorKind::failed, "it is no store that members can share");
  }
  return volumes_.learn(FL_TRY(parse_name(name, "volume")), address);
}

void VolumeCommands::reap() {
  const MutexLock lock(mutex_);
  std::erase_if(sessions_, [](const auto& entry) { return entry.second->has_ended(); });
}

std::vector<Progress> VolumeCommands::preloads() {
  std::vector<Progress> running;
  const MutexLock lock(mutex_);
  running.reserve(preloads_.size());
  for (const auto& [tally, source] : preloads_) {
    running.push_back(progress_from(source, *tally));
  }
  return running;
}

Result<std::shared_ptr<View>> VolumeCommands::look_at(const volume::Place& source, const Cancel& cancel) {
  if (source.address.is_in_tree() && source.address.bucket.empty()) {
    return fail(ErrorKind::usage, "a volume is made of one source. Name that, or a folder in it");
  }
  Target target =
      FL_TRY(sources_.behind({.address = source.address, .caller = source.caller})).front().source;
  const WallTime now = WallClock::now();
  const Inspection seen = FL_TRY(views_.inspect(target, cancel));
  target.identity = seen.identity;
  // An old listing must not stand in for one that is late.
  return views_.open(target,
                     {.single_object = seen.single_object, .not_before = now, .outage_after = kForever});
}

void VolumeCommands::announce(const std::string& name, const std::optional<Address>& store) {
  cluster::Cluster* cluster = views_.cluster();
  if (cluster != nullptr &&
      cluster->registry().set(std::string(volume::kRegistryPrefix) + name, store ? store->text() : "")) {
    std::ignore =
        cluster->send_sources(cancel_after(kAnnounceLimit));  // The others follow when they are back.
  }
}

}  // namespace feedline
