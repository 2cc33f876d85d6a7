#pragma once

#include "app/worker/named_sources.h"
#include "app/worker/view_factory.h"
#include "app/worker/workspaces.h"
#include "base/mutex.h"
#include "frontends/fuse/hub_cache_file_system.h"
#include "frontends/fuse/source_file_system.h"
#include "frontends/fuse/source_session.h"

namespace feedline {

/// The FUSE sessions of the mounts of sources that this worker serves. VolumeHandler has those of volumes.
/// Thread-safe.
class MountSessions {
 public:
  MountSessions(const Settings& settings, Cache& cache, ViewFactory& views, Workspaces& workspaces,
                NamedSources& sources)
      : settings_(settings), cache_(cache), views_(views), workspaces_(workspaces), sources_(sources) {}

  /// Starts serving a mount. `cluster` is null unless the daemon is a member of one.
  Result<Done> attach(const AttachMount& command, std::vector<Fd> descriptors, std::shared_ptr<Meter> meter,
                      cluster::Cluster* cluster);

  /// Returns once the feedline:// mounts show the current named sources.
  Result<> sync_sources(const Cancel& cancel);

  /// Refuses a file:// source that overlaps a feedline:// mount in which it would show.
  Result<> check_no_overlap(const NamedSource& named);

  /// Call it once all mounts are attached. From then on, `reap` drops the retired sources that no mount uses,
  /// and the scratch files of ended mounts.
  void resume();

  /// Releases the mounts that have ended, and the retired sources that nobody uses.
  void reap();

  /// Calls `visit` for each source with this origin, or with one beneath that of the whole Hub, in each
  /// mount.
  void for_each_of(const std::string& origin,
                   const std::function<void(fuse::SourceFileSystem& files)>& visit);

  std::vector<MountStatus> status();

 private:
  struct AttachedMount {
    std::uint64_t id = 0;
    Mount mount;
    std::shared_ptr<Meter> meter;
    std::shared_ptr<fuse::SourceSession> session;
    fuse::HubCacheFileSystem* hub = nullptr;  // Only in a mount of the whole Hub. The session owns it.
  };

  std::vector<AttachedMount> all();

  Result<fuse::MountedSource> open_mounted_source(const Mount& mount, const AttachedMount& attached,
                                                  InodeId root) FL_REQUIRES(change_mutex_);
  fuse::SubMounts::SourceOpener opener_for(const AttachedMount& attached) FL_REQUIRES(change_mutex_);

  /// Returns the time by which the kernel's cached lookups of the old names will have expired.
  Result<Instant> sync_sources(const AttachedMount& attached) FL_REQUIRES(change_mutex_);
  void release(const fuse::Router::SubMountList& sub_mounts) FL_REQUIRES(change_mutex_);
  void prune() FL_REQUIRES(change_mutex_);
  void remove_unused_scratch_files() FL_REQUIRES(change_mutex_);

  const Settings& settings_;
  Cache& cache_;
  ViewFactory& views_;
  Workspaces& workspaces_;
  NamedSources& sources_;
  std::atomic<bool> resumed_ = false;

  Mutex change_mutex_;  // Orders all changes of sessions and their sub-mounts. Taken before mutex_.
  Instant next_prune_ FL_GUARDED_BY(change_mutex_);

  Mutex mutex_;
  std::map<std::uint64_t, AttachedMount> mounts_ FL_GUARDED_BY(mutex_);
};

}  // namespace feedline
