#include "app/worker/mount_sessions.h"

#include <filesystem>
#include <ranges>

#include "base/log.h"
#include "cluster/cluster.h"

namespace feedline {
namespace {

using Layout = fuse::Router::Layout;

/// Pruning visits all of a mount's inodes, so it may take only one part in kPruneShare of the time.
constexpr Duration kPruneInterval = 1s;
constexpr int kPruneShare = 100;

Layout layout_of(const SourceAddress& address) {
  if (!address.is_in_tree()) {
    return address.is_whole_hub() ? Layout::whole_hub : Layout::one_source;
  }
  return address.bucket.empty() ? Layout::all_names : Layout::one_name;
}

bool is_shown_in(const NamedSource& named, const Mount& mount) {
  const SourceAddress& address = mount.source.address;
  return address.is_in_tree() && (address.bucket.empty() || address.bucket == named.name);
}

}  // namespace

Result<Done> MountSessions::attach(const AttachMount& command, std::vector<Fd> descriptors,
                                   std::shared_ptr<Meter> meter, cluster::Cluster* cluster) {
  reap();  // The new mount can then take over what the last mount of this source left unsent.
  const MutexLock changing(change_mutex_);
  if (const MutexLock lock(mutex_); mounts_.contains(command.id)) {
    return {};
  }
  fuse::ConnectionHandles handles =
      FL_TRY(fuse::ConnectionHandles::from(std::move(descriptors), command.init, command.mount.allow_idmap));
  const Mount& mount = command.mount;
  const Layout layout = layout_of(mount.source.address);
  const bool writable = mount.writes != WriteMode::none;
  const fuse::SourceSession::Options options{
      .layout = layout,
      .features = {.writable = writable || layout == Layout::whole_hub,
                   .skip_opens = mount.profile == Profile::training && settings_.no_open,
                   .passthrough = settings_.passthrough,
                   .direct_writes = settings_.direct_writes,
                   .has_owners = writable && mount.allow_other && !mount.ignore_modes,
                   .shared_locks =
                       mount.writes == WriteMode::through && cluster != nullptr && cluster->has_locks()},
      .resend = settings_.resend,
      .cluster = cluster};
  std::shared_ptr<InodeTable> inodes = FL_TRY(InodeTable::open(
      handles.inodes, layout == Layout::one_source ? InodeTable::Shape::tree : InodeTable::Shape::forest));
  AttachedMount attached{.id = command.id,
                         .mount = mount,
                         .meter = std::move(meter),
                         .session = std::make_shared<fuse::SourceSession>(
                             std::move(handles), std::move(inodes), cache_, options)};

  if (layout == Layout::one_source) {
    attached.session->router().add(kRootInode, "", "",
                                   FL_TRY(open_mounted_source(mount, attached, kRootInode)));
  } else if (layout == Layout::whole_hub) {
    attached.hub = FL_TRY(fuse::HubCacheFileSystem::attach(attached.session->router(), cache_,
                                                           views_.open_hub(mount, attached.meter), mount.ttl))
                       .get();
  } else {
    attached.session->sub_mounts().recover(opener_for(attached));
    if (const Result<Instant> shown = sync_sources(attached); !shown) {
      log::warning("cannot show all of {}: {}", mount.source.address.text(), shown.error().message);
    }
  }
  if (const Result<> started = attached.session->start(); !started) {
    release(attached.session->router().sub_mounts());
    return std::unexpected(started.error());
  }
  const MutexLock lock(mutex_);
  mounts_.emplace(command.id, attached);
  return {};
}

Result<> MountSessions::sync_sources(const Cancel& cancel) {
  Result<> outcome;
  Instant expiry;
  MutexLock changing(change_mutex_);
  const std::vector<AttachedMount> sessions = all();
  for (const AttachedMount& attached : sessions) {
    const Result<Instant> shown =
        attached.mount.source.address.is_in_tree() ? sync_sources(attached) : Instant();
    expiry = std::max(expiry, shown.value_or({}));
    outcome =
        shown ? outcome
              : std::unexpected(with_context("cannot show it in " + attached.mount.folder)(shown.error()));
  }
  changing.unlock();
  for (const AttachedMount& attached : sessions) {
    attached.session->sub_mounts().flush_notifications(
        [&] { return !attached.mount.source.address.is_in_tree() || cancel(); });
  }
  std::ignore = sleep_for(expiry - SteadyClock::now(), cancel);
  return outcome;
}

Result<> MountSessions::check_no_overlap(const NamedSource& named) {
  for (const AttachedMount& attached : all()) {
    if (is_shown_in(named, attached.mount)) {
      FL_TRY(feedline::check_no_overlap(named.source.address, attached.mount.folder));
    }
  }
  return {};
}

void MountSessions::resume() {
  const MutexLock changing(change_mutex_);
  resumed_ = true;
  remove_unused_scratch_files();
}

void MountSessions::reap() {
  std::vector<AttachedMount> ended;
  const MutexLock changing(change_mutex_);
  {
    const MutexLock lock(mutex_);
    std::erase_if(mounts_, [&](const auto& entry) {
      return entry.second.session->is_unmounted() && ended.emplace_back(entry.second).session;
    });
  }
  for (const AttachedMount& attached : ended) {
    release(attached.session->router().sub_mounts());
  }
  for (const AttachedMount& attached : all()) {
    release(attached.hub != nullptr ? attached.hub->prune() : fuse::Router::SubMountList());
  }
  if (resumed_ && !ended.empty()) {
    remove_unused_scratch_files();
  }
  if (resumed_ && SteadyClock::now() > next_prune_ && sources_.has_retired()) {
    prune();
  }
  workspaces_.reap();
}

void MountSessions::for_each_of(const std::string& origin,
                                const std::function<void(fuse::SourceFileSystem&)>& visit) {
  for (const AttachedMount& attached : all()) {
    for (const auto& sub_mount : attached.session->router().sub_mounts()) {
      if (is_within(sub_mount->source.view->origin(), origin)) {
        visit(*sub_mount->file_system);
      }
    }
  }
}

std::vector<MountStatus> MountSessions::status() {
  std::vector<MountStatus> mounts;
  for (const AttachedMount& attached : all()) {
    MountStatus& mount = mounts.emplace_back(MountStatus{.id = attached.id});
    for (const auto& sub_mount : attached.session->router().sub_mounts()) {
      mount.passthrough = mount.passthrough || sub_mount->file_system->uses_passthrough();
      workspaces_.add_backlog(sub_mount->source.workspace, mount.uploads);
    }
  }
  return mounts;
}

std::vector<MountSessions::AttachedMount> MountSessions::all() {
  const MutexLock lock(mutex_);
  return mounts_ | std::views::values | std::ranges::to<std::vector>();
}

Result<fuse::MountedSource> MountSessions::open_mounted_source(const Mount& mount,
                                                               const AttachedMount& attached, InodeId root) {
  fuse::MountedSource source{.view = FL_TRY(views_.open(mount, attached.meter))};
  if (mount.writes != WriteMode::none) {
    source.workspace = FL_TRY(workspaces_.open(mount, source.view, attached.session->inodes(), root));
  }
  return source;
}

/// Each named source in a feedline:// mount is opened like a mount of its own, with the flags of the whole
/// mount.
fuse::SubMounts::SourceOpener MountSessions::opener_for(const AttachedMount& attached) {
  return [this, &attached](const std::string& id, InodeId root) -> Result<fuse::MountedSource> {
    change_mutex_.assume_held();
    const NamedSource named =
        with_subpath(FL_TRY(sources_.find_by_id(id)), attached.mount.source.address.path);
    Mount mount = attached.mount;
    mount.source = named.source;
    mount.single_object =
        named.single_object || (mount.single_object && !attached.mount.source.address.path.empty());
    mount.writes = named.writable ? mount.writes : WriteMode::none;
    return open_mounted_source(mount, attached, root);
  };
}

Result<Instant> MountSessions::sync_sources(const AttachedMount& attached) {
  std::vector<fuse::SubMounts::SourceName> names;
  for (const NamedSource& named : FL_TRY(sources_.current())) {
    if (is_shown_in(named, attached.mount)) {
      names.push_back({.name = named.name, .id = named.id});
    }
  }
  return attached.session->sub_mounts().update(names, opener_for(attached));
}

void MountSessions::release(const fuse::Router::SubMountList& sub_mounts) {
  for (const auto& sub_mount : sub_mounts) {
    cache_.disk_cache().mark_idle(sub_mount->source.view->origin(), sub_mount->source.view->root());
    if (sub_mount->source.workspace) {
      workspaces_.detach(sub_mount->source.workspace);
    }
  }
}

void MountSessions::remove_unused_scratch_files() {
  namespace fs = std::filesystem;
  std::set<std::string> in_use;
  for (const AttachedMount& attached : all()) {
    in_use.insert(hub_cache::ScratchTree::folder_name_of(*attached.session->inodes()));
  }
  std::error_code ignored;
  for (auto folder =
           fs::directory_iterator(fs::path(cache_.folder()) / hub_cache::ScratchTree::kFolder, ignored);
       folder != fs::directory_iterator(); folder.increment(ignored)) {
    if (!in_use.contains(folder->path().filename())) {
      fs::remove_all(folder->path(), ignored);
    }
  }
}

void MountSessions::prune() {
  const Instant start = SteadyClock::now();
  std::set<std::string> in_use;
  for (const AttachedMount& attached : all()) {
    if (attached.mount.source.address.is_in_tree()) {
      release(attached.session->sub_mounts().prune());
    }
    for (const auto& sub_mount : attached.session->router().sub_mounts()) {
      in_use.insert(sub_mount->id);
    }
  }
  next_prune_ = start + std::max(kPruneInterval, kPruneShare * (SteadyClock::now() - start));
  sources_.drop_retired_except(in_use);
}

}  // namespace feedline
