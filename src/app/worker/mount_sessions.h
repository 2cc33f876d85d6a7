#pragma once

#include "app/worker/named_sources.h"
#include "app/worker/view_factory.h"
#include "app/worker/workspaces.h"
#include "base/mutex.h"
#include "frontends/fuse/source_file_system.h"
#include "frontends/fuse/source_session.h"

namespace feedline {

/// The mounts that this worker answers for. Thread-safe.
class MountSessions {
 public:
  MountSessions(const Settings& settings, ViewFactory& views, Workspaces& workspaces, NamedSources& sources)
      : settings_(settings), views_(views), workspaces_(workspaces), sources_(sources) {}

  Result<> attach(const AttachMount& command, std::vector<Fd> descriptors, std::shared_ptr<Meter> meter);

  /// Returns when the mounts of the tree show the named sources as they are now.
  Result<> sync_sources(const Cancel& cancel);

  /// Refuses a source that one of those mounts would lead into.
  Result<> check_apart(const NamedSource& named);

  /// Every mount is attached, so a retired source that none of them has is of no more use.
  void resume() { resumed_ = true; }

  /// Lets go of the mounts that have ended, and of the sources that have lost their names and their users.
  void reap();

  /// Calls `visit` for each part of a mount that shows this origin.
  void for_each_of(const std::string& origin,
                   const std::function<void(fuse::SourceFileSystem& files)>& visit);

  std::vector<MountStatus> status();

 private:
  struct AttachedMount {
    Mount mount;
    std::shared_ptr<Meter> meter;
    std::shared_ptr<fuse::SourceSession> session;
  };

  std::vector<AttachedMount> all();

  // These need changing_.
  Result<fuse::MountedSource> open_backing(const Mount& mount, const AttachedMount& attached, InodeId root);
  fuse::SubMounts::SourceOpener opener_for(const AttachedMount& attached);
  Result<Instant> sync_sources(const AttachedMount& attached);
  void release(const fuse::Router::SubMountList& branches);
  void prune();

  const Settings& settings_;
  ViewFactory& views_;
  Workspaces& workspaces_;
  NamedSources& sources_;
  std::atomic<bool> resumed_ = false;

  Mutex change_mutex_;  // Orders all changes of sessions and their branches. Taken before mutex_.
  Instant next_prune_;  // Guarded by changing_.

  Mutex mutex_;
  std::map<std::uint64_t, AttachedMount> mounts_;  // Guarded by mutex_.
};

}  // namespace feedline
