#include "app/worker/worker.h"

#include <unistd.h>

#include "app/worker/hub_targets.h"
#include "app/worker/shared_source.h"
#include "app/worker/write_check.h"
#include "base/overloaded.h"
#include "cluster/preload/cluster_preload.h"
#include "control/mount_variables.h"

namespace feedline {
namespace {

/// How long a write at the S3 endpoint waits for the mounts to show it. After that, it shows within their
/// TTL.
constexpr Duration kInvalidateTimeout = 200ms;

/// A reader of wrong bytes may be waiting for their eviction, while the kernel waits for that reader.
constexpr Duration kWrongBytesTimeout = 2s;

Progress progress_of(const std::string& source, const PreloadProgress& now) {
  return {.source = source,
          .files = now.files,
          .bytes = now.bytes,
          .done_bytes = now.done_bytes,
          .surveyed = now.scanned};
}

std::string summary_of(const Progress& progress, const StartPreload& command, std::size_t members) {
  if (progress.done_bytes < progress.bytes) {
    return format_text("The cache is full: it holds {} of the {} of {}. Raise --cache-size to hold all of it",
                       format_size(progress.done_bytes), format_size(progress.bytes), progress.source);
  }
  std::string summary =
      format_text("{} {} of {} ({})", command.pinned_until != WallTime() ? "Pinned" : "Cached",
                  count_of(progress.files, "file"), progress.source, format_size(progress.bytes));
  if (members > 1 || command.replicas > 1) {
    summary += format_text(" on {}, with {}{}", count_of(members, "member"),
                           count_of(std::min<std::size_t>(command.replicas, members), "replica"),
                           command.replicas > members ? ". The others follow as members join" : "");
  }
  return summary;
}

}  // namespace

Worker::Worker(Settings settings, const std::string& state_folder, Cache& cache)
    : settings_(std::move(settings)),
      cache_(cache),
      state_folder_(state_folder),
      sampler_(cache.folder(), cache.counters(), cache.meters()),
      views_(cache, settings_.patience),
      sources_(state_folder + "/sources"),
      tables_(cache, settings_, state_folder),
      volumes_(settings_, state_folder, cache, views_, sources_,
               std::bind_front(&ClusterHandler::replicate_volume_location, &cluster_)),
      images_(settings_, volumes_.repositories()),
      cluster_(cache, views_, sources_,
               {.invalidate_key = std::bind_front(&Worker::invalidate_key, this),
                .invalidate = std::bind_front(&Worker::invalidate, this),
                .sync_sources = std::bind_front(&Worker::sync_sources, this),
                .tables = [this] { return tables_.service(); },
                .record_volume_location = std::bind_front(&VolumeHandler::record_location, &volumes_)}),
      workspaces_(settings_, [this](const Mount& mount) { return views_.open(mount); }),
      sessions_(settings_, cache, views_, workspaces_, sources_),
      http_(settings_, state_folder, cache, views_, sources_) {
  // A peer's copy may be the one that is wrong.
  cache_.hashes().set_evict([this](const Object& object) {
    cluster_.invalidate({.origin = object.origin, .path = object.key, .bytes = true}, object.key,
                        cancel_after(kWrongBytesTimeout));
  });
}

Result<> Worker::join() {
  FL_TRY(cluster_.join(settings_, state_folder_));
  tables_.set_cluster(cluster_.cluster());
  return {};
}

void Worker::serve(ControlChannel& channel) {
  const Result<Message> response = channel.receive(never_cancel).and_then([&](const Message& command) {
    return execute(command, channel);
  });
  channel.try_send(response ? *response : Failed{response.error()});
}

Result<Message> Worker::execute(const Message& command, ControlChannel& channel) {
  const Cancel hung_up = [&] { return channel.is_closed(); };
  const auto each = [&](const Target& whole, Result<Done> (Worker::*work)(const Target&, const Cancel&)) {
    return for_each_source(whole, [&](const Target& target) -> Result<Done> {
      const bool is_hub_path = target.address.is_whole_hub() && !target.address.path.empty();
      return (this->*work)(is_hub_path ? FL_TRY(resolve_hub_path(target, views_, hung_up)).target : target,
                           hung_up);
    });
  };
  return std::visit<Result<Message>>(
      Overloaded{[&](const Mount& mount) {
                   return mount.source.address.is_volume() ? volumes_.inspect(mount, hung_up)
                                                           : inspect_mount(mount, hung_up);
                 },
                 [&](const AttachMount& mounted) { return attach(mounted, channel.take_descriptors()); },
                 [&](const EndpointInfo& endpoint) { return listen(endpoint, channel.take_descriptors()); },
                 [&](const AddSource& add) { return add_source(add, hung_up); },
                 [&](const RemoveSource& remove) { return cluster_.remove_source(remove.name, hung_up); },
                 [&](const ListSources&) { return list_sources(); },
                 [&](const StartPreload& start) {
                   if (start.target.address.is_whole_hub()) {
                     return preload_in_hub(start, channel);
                   }
                   return start.target.address.is_volume()
                              ? volumes_.preload(start, channel)
                              : for_each_source(start.target, [&](const Target& target) {
                                  return preload(start, target, {}, channel);
                                });
                 },
                 [&](const LoadTable& load) { return load_table(load.request, channel); },
                 [&](const DropTable& drop) { return tables_.drop(drop.name, hung_up); },
                 [&](const CheckTable& check) { return tables_.check(check, hung_up); },
                 [&](const MeasureCached& measuring) { return measure(measuring.target, hung_up); },
                 [&](const ListTables&) { return tables_.list(); },
                 [&](const SealVolume& seal) { return volumes_.seal(seal, channel); },
                 [&](const VerifyVolume& verify) { return volumes_.verify(verify.request, channel); },
                 [&](const DeleteVolume& deletion) { return volumes_.remove(deletion.request, hung_up); },
                 [&](const ListVolumes& list) { return volumes_.list(list, hung_up); },
                 [&](const PreloadImage& start) { return images_.preload(start.request, channel); },
                 [&](const RemoveImage& removal) { return images_.remove(removal.request, hung_up); },
                 [&](const ListImages& list) { return images_.list(list.request, hung_up); },
                 [&](const StartPrefetch& request) { return prefetch(request, hung_up); },
                 [&](const Evict& evicting) { return each(evicting.target, &Worker::evict); },
                 [&](const Refresh& refreshing) { return each(refreshing.target, &Worker::refresh); },
                 [&](const TrySource& trial) { return each(trial.target, &Worker::try_source); },
                 [&](const TryWriting& trial) { return try_writing(trial.target, hung_up); },
                 [&](const Sync& syncing) { return sync(syncing, hung_up); },
                 [&](const UnsentCommand& changes) { return unsent(changes, hung_up); },
                 [&](const ResumeWorkspaces&) {
                   workspaces_.resume();
                   if (cluster::Cluster* cluster = cluster_.cluster()) {
                     cluster->on_workspaces_resumed();
                   }
                   sessions_.resume();
                   return Done();
                 },
                 [&](const GetStatus&) { return status(); },
                 [](const auto&) { return fail(ErrorKind::failed, "the worker takes no such command"); }},
      command);
}

Result<Mount> Worker::inspect_mount(Mount mount, const Cancel& cancel) {
  const SourceAddress& address = mount.source.address;
  const bool writable = mount.writes != WriteMode::none;
  Inspection inspection;
  for (const NamedSource& named : FL_TRY(sources_.resolve(mount.source))) {
    FL_TRY(check_no_overlap(named.source.address, mount.folder));
    if (address.is_in_tree() && address.bucket.empty()) {
      continue;  // An unreachable source must not prevent mounting the others.
    }
    if (address.is_in_tree() && writable && !named.writable) {
      return fail(ErrorKind::failed, "the source {} is read-only. Add it again with --read-write --replace",
                  named.name);
    }
    inspection = address.is_whole_hub() && !writable
                     ? Inspection{.identity = FL_TRY(views_.identify_hub(named.source))}
                     : FL_TRY(views_.inspect(named.source, cancel, writable));
  }
  mount.source.identity = inspection.identity;
  mount.single_object = inspection.single_object;
  if (writable || address.is_whole_hub()) {
    mount.profile = Profile::serving;  // Writing needs the kernel to send OPEN requests.
  } else if (mount.profile == Profile::automatic) {
    mount.profile = inspection.only_small_files ? Profile::training : Profile::serving;
  }
  drop_unneeded_variables(mount);
  return mount;
}

Result<Done> Worker::attach(const AttachMount& command, std::vector<Fd> descriptors) {
  std::shared_ptr<Meter> meter = sampler_.meter_for(command.id);
  return command.mount.volume
             ? volumes_.attach(command, std::move(descriptors), std::move(meter))
             : sessions_.attach(command, std::move(descriptors), std::move(meter), cluster_.cluster());
}

Result<Done> Worker::listen(const EndpointInfo& endpoint, std::vector<Fd> descriptors) {
  if (descriptors.size() != (settings_.snapshotter.empty() ? 2 : 3)) {
    return fail(ErrorKind::failed, "the listening sockets did not arrive. Raise the limit on open files");
  }
  const auto on_write = [this](const std::string& origin, const std::string& key) {
    if (cluster_.cluster() != nullptr) {
      cluster_.cluster()->send_invalidation({.origin = origin, .key = key, .with_folders = true});
    }
    invalidate_key(origin, key, cancel_after(kInvalidateTimeout));
  };
  views_.set_own_access_key(endpoint.access_key);
  tables_.listen(endpoint, std::move(descriptors[1]));
  FL_TRY(settings_.snapshotter.empty() ? Result<>() : images_.listen(std::move(descriptors[2])));
  FL_TRY(http_.listen(endpoint, std::move(descriptors[0]), cluster_.cluster(), on_write));
  cluster_.start();
  return {};
}

void Worker::invalidate_key(const std::string& origin, const std::string& key, const Cancel& cancel) {
  sessions_.for_each_of(origin, [&](fuse::SourceFileSystem& files) { files.expire_path(key, cancel); });
}

Result<Done> Worker::add_source(AddSource command, const Cancel& cancel) {
  NamedSource& named = command.named;
  FL_TRY(sources_.check(command));
  FL_TRY(sessions_.check_no_overlap(named));
  const Inspection inspection = FL_TRY(views_.inspect(named.source, cancel, named.writable));
  named.source.identity = inspection.identity;
  named.single_object = inspection.single_object;
  // Whoever adds a source again expects to see its current content.
  cache_.refresh(inspection.identity.origin, named.source.address.path);
  if (named.writable) {
    workspaces_.offer_credentials(named.source);
  }
  return cluster_.add_source(command, cancel);
}

Result<SourceList> Worker::list_sources() {
  SourceList list{FL_TRY(sources_.current())};
  for (NamedSource& named : list.sources) {
    const SourceAddress& address = named.source.address;
    named.source = {.address = {.scheme = address.scheme, .bucket = address.bucket, .path = address.path}};
  }
  return list;
}

Result<> Worker::sync_sources(const Cancel& cancel) {
  FL_TRY(http_.sync_sources());
  return sessions_.sync_sources(cancel);
}

Result<Done> Worker::preload(const StartPreload& command, Target target, const PreloadScope& scope,
                             const ControlChannel& channel) {
  const std::string source = target.address.text();
  const Inspection inspection = FL_TRY(views_.inspect(target, [&] { return channel.is_closed(); }));
  target.identity = target.identity.value_or(inspection.identity);
  const WallTime began = WallClock::now();
  const auto view = FL_TRY(views_.open(
      target, {.single_object = inspection.single_object, .not_before = began, .commit = scope.commit}));
  if (command.replicas > 1 && view->peers() == nullptr) {
    return fail(ErrorKind::usage, "--replicas: {}",
                cluster_.cluster() == nullptr
                    ? "this daemon is in no cluster. Start it with --cluster or --peers"
                    : "members don't share a folder, or a server on the loopback");
  }
  PreloadSelection selection =
      select_for_preload(*view, command.paths, scope.only_recorded, [&] { return channel.is_closed(); });
  std::size_t members = 1;
  std::unique_ptr<Preload> preload;
  if (view->peers() != nullptr && !command.here) {
    cluster::Cluster& cluster = *cluster_.cluster();
    members = cluster.members().snapshot()->up_count();
    const cluster::PreloadJob job{.name = source,
                                  .source = definition_of({.source = target}),
                                  .replicas = command.replicas,
                                  .pinned_until = command.pinned_until};
    preload = std::make_unique<cluster::ClusterPreload>(cluster.members(), cluster.preload_jobs(), view, job,
                                                        std::move(selection), began);
  } else {
    preload = std::make_unique<LocalPreload>(*view, std::move(selection), command.pinned_until);
  }

  const ProgressReporter reporter(channel, [&] { return progress_of(source, preload->progress()); });
  MutexLock lock(mutex_);
  const auto running = preloads_.emplace(preloads_.end(), source, preload.get());
  lock.unlock();
  const Result<> outcome = preload->run(reporter.cancel);
  cache_.flush();
  lock.lock();
  preloads_.erase(running);
  FL_TRY(outcome.transform_error(with_context(source)));
  const Progress last = progress_of(source, preload->progress());
  return Done{.summary = summary_of(last, command, members), .is_partial = last.done_bytes < last.bytes};
}

/// A preload of the whole Hub takes what jobs have loaded lately, at each revision's newest commit.
Result<Done> Worker::preload_in_hub(const StartPreload& command, const ControlChannel& channel) {
  const Cancel hung_up = [&] { return channel.is_closed(); };
  if (!command.target.address.path.empty()) {
    const auto [target, commit] = FL_TRY(resolve_hub_path(command.target, views_, hung_up));
    return preload(command, target, {.commit = commit}, channel);
  }
  if (command.paths) {
    return fail(ErrorKind::usage, "--from-list needs one repository, as in hf://OWNER/NAME");
  }
  std::string summary;
  bool is_partial = false;
  for (const Target& target : FL_TRY(recently_loaded_from(command.target, views_, hung_up))) {
    const Result<Done> done = preload(command, target, {.only_recorded = true}, channel);
    if (!done && (is_temporary(done.error()) || done.error().kind == ErrorKind::too_large)) {
      return done;
    }
    is_partial = is_partial || (done && done->is_partial);
    // A repository may have been deleted or closed since.
    summary.append(summary.empty() ? "" : "\n")
        .append(done ? done->summary : "Left out " + done.error().message);
  }
  return Done{summary.empty() ? "No job has loaded anything from hf:// with these credentials yet" : summary,
              is_partial};
}

Result<Done> Worker::load_table(table::LoadRequest request, const ControlChannel& channel) {
  table::TableAccess& access = request.access;
  const Target target = FL_TRY(sources_.resolve_one({.address = access.address, .caller = access.caller},
                                                    "a table is in one source. Name that, or a path in it"));
  FL_TRY(views_.check_not_own_endpoint(target));
  access.address = target.address;
  access.caller = target.caller;
  return tables_.load(request, channel);
}

Result<Done> Worker::prefetch(const StartPrefetch& command, const Cancel& cancel) {
  if (command.target.address.is_volume()) {
    return {};  // A volume is fetched in whole packs, so the order of its files doesn't matter.
  }
  Target target = FL_TRY(
      sources_.resolve_one(command.target, "a prefetch is of one source. Name that, or a folder in it"));
  std::string commit;
  if (target.address.is_whole_hub()) {
    HubTarget resolved = FL_TRY(resolve_hub_path(target, views_, cancel));
    target = std::move(resolved.target);
    commit = std::move(resolved.commit);
  }
  if (!target.identity) {
    target.identity = FL_TRY(views_.inspect(target, cancel)).identity;
  }
  // The default TTL will do, since the reader's own view refreshes the listings as often as it needs.
  const auto view = FL_TRY(views_.open(target, {.commit = commit}));
  FL_TRY(view->cache().access_hints().prefetch_list(view->hint_context(), command.paths, cancel));
  return {};
}

Result<Done> Worker::evict(const Target& target, const Cancel& cancel) {
  if (target.address.is_volume()) {
    return volumes_.evict(target, cancel);
  }
  const std::string origin = FL_TRY(views_.origin_of(target, cancel));
  return cluster_.invalidate({.origin = origin, .path = target.address.path, .bytes = true},
                             target.address.text(), cancel);
}

Result<CachedBytes> Worker::measure(const Target& whole, const Cancel& cancel) {
  if (whole.address.is_volume()) {
    return volumes_.measure(whole, cancel);
  }
  CachedBytes cached;
  for (const NamedSource& named : FL_TRY(sources_.resolve(whole))) {
    const std::string origin = FL_TRY(views_.origin_of(named.source, cancel));
    cached.origin = whole.address.is_in_tree() ? "" : origin;
    cached.bytes += cache_.disk_cache().cached_bytes(origin, named.source.address.path);
  }
  return cached;
}

Result<Done> Worker::refresh(const Target& target, const Cancel& cancel) {
  if (target.address.is_volume()) {
    return Done{"A version never changes. `feedline volume update` makes the next, for a new mount"};
  }
  const std::string origin = FL_TRY(views_.origin_of(target, cancel));
  return cluster_.invalidate({.origin = origin, .path = target.address.path}, target.address.text(), cancel);
}

std::uint64_t Worker::invalidate(const cluster::ForgetRequest& request, const Cancel& cancel) {
  std::uint64_t bytes = 0;
  if (request.bytes) {
    bytes = cache_.evict(request.origin, request.path);
  } else {
    cache_.refresh(request.origin, request.path);
    views_.release_commits(request.origin);
  }
  cache_.flush();
  const auto notify =
      request.bytes ? &fuse::SourceFileSystem::drop_pages : &fuse::SourceFileSystem::expire_names;
  sessions_.for_each_of(request.origin,
                        [&](fuse::SourceFileSystem& files) { (files.*notify)(request.path, cancel); });
  return bytes;
}

Result<Done> Worker::sync(Sync command, const Cancel& cancel) {
  if (command.target.address.is_volume()) {
    return {};
  }
  const std::string origin = FL_TRY(resolve_origin(command.target, cancel));
  Result<Done> done = workspaces_.sync(command, origin, cancel);
  cache_.flush();
  return done;
}

Result<Message> Worker::unsent(UnsentCommand command, const Cancel& cancel) {
  if (command.target.address.is_volume()) {
    return fail(ErrorKind::usage, "a volume is never written, so nothing of it is unsent");
  }
  const std::string origin = FL_TRY(resolve_origin(command.target, cancel));
  if (command.action == UnsentCommand::Action::list) {
    return workspaces_.list_unsent(command.target, origin);
  }
  if (command.action == UnsentCommand::Action::retry) {
    const auto identify = [&](const Target& source) -> Result<SourceIdentity> {
      FL_TRY(views_.check_not_own_endpoint(source));
      return FL_TRY(open_source(source.address, source.caller, std::nullopt, cache_.source_state(), cancel))
          .identity;
    };
    return workspaces_.retry_unsent(command, origin, identify, cancel);
  }
  if (origin.empty()) {
    return fail(ErrorKind::usage, "discarding takes one source. Name that, or a path in it");
  }
  return workspaces_.discard_unsent(command, origin, cancel);
}

Result<std::string> Worker::resolve_origin(Target& target, const Cancel& cancel) {
  if (target.address.bucket.empty() && target.address.scheme != "file") {
    return "";
  }
  target = FL_TRY(sources_.resolve(target)).front().source;
  return views_.origin_of(target, cancel);
}

Result<Done> Worker::try_source(const Target& target, const Cancel& cancel) {
  const std::string key = FL_TRY(try_reading(target.address, target.caller, cache_.source_state(), cancel));
  return Done{format_text("{} can be listed{}", target.address.text(),
                          key.empty() ? "" : ", and read: tried " + printable(key))};
}

Result<WriteReport> Worker::try_writing(const Target& whole, const Cancel& cancel) {
  // A user is waiting, and would rather be told of an outage than wait for its end.
  constexpr Duration kTimeout = 15s;
  const std::vector<NamedSource> named = FL_TRY(sources_.resolve(whole));
  if (named.size() != 1 || !named.front().source.address.can_be_written()) {
    return fail(ErrorKind::usage, "--write takes one source that can be written");
  }
  const Target& target = named.front().source;
  const SourceIdentity identity = FL_TRY(views_.inspect(target, cancel, true)).identity;
  RetryingSource source(
      FL_TRY(open_source(target.address, target.caller, identity, cache_.source_state(), cancel)).source,
      {.timeout = kTimeout});
  return check_writing(source, as_prefix(target.address.path), cancel);
}

DaemonStatus Worker::status() {
  const DiskCache::Totals totals = cache_.disk_cache().totals();
  DaemonStatus status{.pid = ::getpid(),
                      .cache = {.folder = settings_.cache_dir,
                                .unpinned_bytes = cache_.room_for_pins(),
                                .capacity_bytes = totals.capacity,
                                .used_bytes = totals.used,
                                .pinned_bytes = totals.pinned,
                                .hit_bytes = cache_.counters().hit_bytes,
                                .miss_bytes = cache_.counters().miss_bytes,
                                .fetched_bytes = cache_.counters().fetched_bytes,
                                .peer_bytes = cache_.counters().peer_bytes,
                                .shared_bytes = cache_.counters().sent_to_peers_bytes},
                      .cluster = cluster_.status()};
  for (auto& [folder, bytes, problem] : cache_.disk_cache().disks()) {
    status.cache.disks.push_back(
        {.folder = std::move(folder), .used_bytes = bytes, .problem = std::move(problem)});
  }
  status.cache.notices = settings_.cache_notices;
  status.cache.notices.append_range(cache_.disk_cache().notices());
  for (const TenantAccount* tenant : cache_.disk_cache().tenants().all()) {
    status.tenants.push_back({.name = tenant->name(),
                              .cached_bytes = tenant->cached_bytes,
                              .held_bytes = tenant->held_bytes(),
                              .quota_bytes = tenant->quota()});
  }
  status.mounts = sessions_.status();
  workspaces_.fill_status(status);
  sampler_.fill_status(status);
  status.preloads = volumes_.preloads();
  if (cluster::Cluster* cluster = cluster_.cluster()) {
    for (const auto& [source, progress] : cluster->preload_server().running_parts()) {
      status.preloads.push_back(progress_of(source, progress));
    }
  }
  const MutexLock lock(mutex_);
  for (const auto& [source, preload] : preloads_) {
    status.preloads.push_back(progress_of(source, preload->progress()));
  }
  return status;
}

Result<Done> Worker::for_each_source(const Target& target,
                                     const std::function<Result<Done>(const Target&)>& work) {
  Done all;
  std::optional<Error> failure;
  for (const NamedSource& named : FL_TRY(sources_.resolve(target))) {
    const Result<Done> done = work(named.source);
    if (!done) {
      failure = failure.value_or(done.error());
    } else if (!done->summary.empty()) {
      all.summary.append(all.summary.empty() ? "" : "\n").append(done->summary);
    }
  }
  return failure ? std::unexpected(*failure) : Result<Done>(all);
}

}  // namespace feedline
