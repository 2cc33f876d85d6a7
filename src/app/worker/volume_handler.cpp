#include "app/worker/volume_handler.h"

#include "base/log.h"
#include "control/mount_variables.h"
#include "volumes/erofs/private_files.h"

namespace feedline {
namespace {

constexpr Duration kGcInterval = 1s;
constexpr Duration kGcTimeout = 1min;

Result<volume::VolumeRequest> request_for(const Target& target) {
  return volume::VolumeRequest{.volume = FL_TRY(parse_volume_name(target.address.bucket)),
                               .store = target.store,
                               .caller = target.caller};
}

std::string describe_version(const std::string& name, const volume::VersionRecord& version) {
  return format_text("{}@{} ({}, {})", name, version.number, count_of(version.files, "file"),
                     format_size(version.bytes));
}

std::string gc_remark(volume::GcResult result) {
  return result.has_mounted ? ". What a mount still uses is freed when that ends" : "";
}

}  // namespace

Progress progress_from(const std::string& source, const volume::JobProgress& progress) {
  return {.source = source,
          .files = progress.files,
          .bytes = progress.bytes,
          .done_bytes = progress.done_bytes,
          .surveyed = progress.totals_known};
}

VolumeHandler::VolumeHandler(const Settings& settings, const std::string& state_folder, Cache& cache,
                             ViewFactory& views, NamedSources& sources, OnLocation on_location)
    : settings_(settings),
      views_(views),
      sources_(sources),
      repositories_(
          cache, cache.limits().memory,
          [this](const volume::StorageLocation& repository) {
            const Target target{
                .address = repository.address, .caller = repository.caller, .identity = repository.identity};
            return views_.check_not_own_endpoint(target).and_then([&] { return views_.open(target, {}); });
          }),
      known_repositories_(state_folder + "/volumes"),
      tenant_copies_(state_folder + "/tenant-copies", repositories_, cache.disk_cache().tenants()),
      volumes_({.repositories = repositories_,
                .known_addresses = known_repositories_,
                .tenant_copies = tenant_copies_,
                .default_repository = settings.store,
                .open_source_view = std::bind_front(&VolumeHandler::open_source_view, this),
                .on_repository_changed = std::move(on_location)}),
      gc_task_(kGcInterval, [this] { repositories_.collect_deferred_garbage(cancel_after(kGcTimeout)); }) {}

Result<Done> VolumeHandler::seal(const SealVolume& command, const ControlChannel& channel) {
  const std::string& name = command.request.volume.name;
  volume::JobProgress progress;
  const ProgressReporter reporter(channel, [&] { return progress_from(name, progress); });
  const auto result = command.is_update ? volumes_.update(command.request, command.source, command.id,
                                                          progress, reporter.cancel)
                                        : volumes_.create(command.request, command.source.value_or({}),
                                                          command.id, progress, reporter.cancel);
  const auto [built, is_new] = FL_TRY(result.transform_error(
      with_context(format_text("cannot {} the volume {}", command.is_update ? "update" : "create", name))));
  const std::string version = describe_version(name, built.version);
  Done done{is_new ? format_text("Sealed {}, and stored {} for it", version, format_size(built.added_bytes))
                   : "The source is unchanged since " + version};
  log::info("{}", done.summary);
  return done;
}

Result<Done> VolumeHandler::verify(const volume::VolumeRequest& request, const ControlChannel& channel) {
  const std::string name = request.volume.text();
  volume::JobProgress progress;
  const ProgressReporter reporter(channel, [&] { return progress_from(name, progress); });

  const auto [versions, repaired] = FL_TRY(volumes_.verify(request, progress, reporter.cancel)
                                               .transform_error(with_context("the volume " + name)));
  const std::string repair =
      format_text(". This machine's copy was damaged, and {} was fetched again", format_size(repaired));
  return Done{
      format_text("{} is intact ({}){}", name, count_of(versions, "version"), repaired == 0 ? "" : repair)};
}

Result<Done> VolumeHandler::remove(const volume::VolumeRequest& request, const Cancel& cancel) {
  const std::string name = request.volume.text();
  return Done{"Deleted " + name +
              gc_remark(FL_TRY(
                  volumes_.remove(request, cancel).transform_error(with_context("cannot delete " + name))))};
}

Result<VolumeList> VolumeHandler::list(const ListVolumes& command, const Cancel& cancel) {
  const auto listing = FL_TRY(volumes_.list(command.store, command.caller, cancel));
  return VolumeList{.versions = listing.versions, .problems = listing.problems};
}

Result<Mount> VolumeHandler::inspect(Mount mount, const Cancel& cancel) {
  if (mount.writes != WriteMode::none) {
    return fail(ErrorKind::usage, "a volume is read-only. Leave out --read-write and --write-back");
  }
  Target& source = mount.source;
  const volume::LocatedVolume located = FL_TRY(volumes_.locate(FL_TRY(request_for(source)), cancel)
                                                   .transform_error(with_context(source.address.text())));
  source.address.bucket = VolumeName{.name = located.name, .number = located.version.number}.text();
  source.store = located.store.is_local() ? std::nullopt : std::optional(located.store.address);
  mount.volume = located;
  mount.volume->has_private_files =
      mount.ignore_modes && located.is_here && FL_TRY(has_private_files(located, cancel));
  mount.ttl = kForever;
  mount.profile = Profile::training;
  drop_unneeded_variables(mount);
  return mount;
}

Result<bool> VolumeHandler::has_private_files(const volume::LocatedVolume& located, const Cancel& cancel) {
  if (const MutexLock lock(mutex_);
      const bool* known = has_private_files_.find(located.version.index_digest)) {
    return *known;
  }
  const bool found = FL_TRY(volume::has_private_files(*FL_TRY(volumes_.open(located, cancel)).index));
  const MutexLock lock(mutex_);
  return has_private_files_.put(located.version.index_digest, found);
}

Result<CachedBytes> VolumeHandler::measure(const Target& target, const Cancel& cancel) {
  const volume::LocatedVolume located = FL_TRY(volumes_.locate(FL_TRY(request_for(target)), cancel));
  return located.is_here ? CachedBytes{.bytes = located.version.bytes, .index = located.files.index}
                         : CachedBytes();
}

Result<Done> VolumeHandler::attach(const AttachMount& command, std::vector<Fd> descriptors,
                                   std::shared_ptr<Meter> meter) {
  const MutexLock lock(mutex_);
  fuse::ConnectionHandles handles =
      FL_TRY(fuse::ConnectionHandles::from(std::move(descriptors), command.init, command.mount.allow_idmap));
  if (!sessions_.contains(command.id)) {
    auto session = std::make_unique<fuse::VolumeSession>(
        std::move(handles), settings_.resend, command.mount.source.address.text(),
        [this, located = command.mount.volume.value_or({})](const Cancel& cancel) {
          return volumes_.open(located, cancel);
        },
        std::move(meter));
    FL_TRY(session->start());
    sessions_.emplace(command.id, std::move(session));
  }
  return {};
}

Result<Done> VolumeHandler::preload(const StartPreload& command, const ControlChannel& channel) {
  if (command.paths || command.replicas > 1 ||
      (command.pinned_until != WallTime() && command.pinned_until != WallTime::max())) {
    return fail(ErrorKind::usage,
                "a volume is preloaded whole, on this machine, until it is evicted. Leave out --from-list, "
                "--replicas and --keep-for");
  }
  const std::string source = command.target.address.text();
  const volume::VolumeRequest request = FL_TRY(request_for(command.target));
  volume::JobProgress progress;
  const ProgressReporter reporter(channel, [&] { return progress_from(source, progress); });

  MutexLock lock(mutex_);
  preloads_[&progress] = source;
  lock.unlock();
  const Result<volume::VersionRecord> version =
      volumes_.preload(request, progress, reporter.cancel).transform_error(with_context(source));
  lock.lock();
  preloads_.erase(&progress);
  return Done{
      format_text("All of {} is on this machine", describe_version(request.volume.name, FL_TRY(version)))};
}

Result<Done> VolumeHandler::evict(const Target& target, const Cancel& cancel) {
  const std::string source = target.address.text();
  const volume::VolumeRequest request = FL_TRY(request_for(target));
  return Done{"Evicted " + source +
              gc_remark(FL_TRY(volumes_.evict(request, cancel).transform_error(with_context(source))))};
}

Result<> VolumeHandler::record_location(const std::string& name, const std::string& repository) {
  const std::optional<SourceAddress> address =
      repository.empty() ? std::nullopt : std::optional(FL_TRY(parse_repository(repository)));
  if (address && address->scheme == "file") {
    return fail(ErrorKind::failed, "it is no store that members can share");
  }
  return volumes_.set_repository_of(FL_TRY(parse_name(name, "volume")), address);
}

void VolumeHandler::reap() {
  const MutexLock lock(mutex_);
  std::erase_if(sessions_, [](const auto& entry) { return entry.second->has_ended(); });
}

std::vector<Progress> VolumeHandler::preloads() {
  std::vector<Progress> running;
  const MutexLock lock(mutex_);
  running.reserve(preloads_.size());
  for (const auto& [progress, source] : preloads_) {
    running.push_back(progress_from(source, *progress));
  }
  return running;
}

Result<std::shared_ptr<View>> VolumeHandler::open_source_view(const volume::StorageLocation& source,
                                                              const Cancel& cancel) {
  Target target =
      FL_TRY(sources_.resolve_one({.address = source.address, .caller = source.caller},
                                  "a volume is made of one source. Name that, or a folder in it"));
  const WallTime now = WallClock::now();
  const Inspection inspection = FL_TRY(views_.inspect(target, cancel));
  target.identity = inspection.identity;
  // Wait for fresh listings however long they take, since a volume must not be built from stale ones.
  return views_.open(
      target, {.single_object = inspection.single_object, .not_before = now, .outage_after = kForever});
}

}  // namespace feedline
