#pragma once

#include "app/worker/named_sources.h"
#include "app/worker/views.h"
#include "app/worker/workspaces.h"
#include "base/mutex.h"
#include "frontends/fuse/session.h"
#include "frontends/fuse/source_files.h"

namespace feedline {

/// The mounts that this worker answers for. Thread-safe.
class Sessions {
 public:
  Sessions(const Settings& settings, Views& views, Workspaces& workspaces, NamedSources& sources)
      : settings_(settings), views_(views), workspaces_(workspaces), sources_(sources) {}

  Result<> attach(const Attach& command, std::vector<Fd> descriptors, std::shared_ptr<Meter> meter);

  /// Returns when the mounts of the tree show the named sources as they are now.
  Result<> show_sources(const Cancel& cancel);

  /// Refuses a source that one of those mounts would lead into.
  Result<> check_apart(const NamedSource& named);

  /// Every mount is attached, so a retired source that none of them has is of no more use.
  void resume() { resumed_ = true; }

  /// Lets go of the mounts that have ended, and of the sources that have lost their names and their users.
  void reap();

  /// Calls `visit` for each part of a mount that shows this origin.
  void for_each_of(const std::string& origin, const std::function<void(fuse::SourceFiles& files)>& visit);

  std::vector<MountStatus> status();

 private:
  struct Held {
    Mount mount;
    std::shared_ptr<Meter> meter;
    std::shared_ptr<fuse::Session> session;
  };

  std::vector<Held> all();

  // These need changing_.
  Result<fuse::Backing> open_backing(const Mount& mount, const Held& held, NodeId root);
  fuse::Grafts::Open opener_for(const Held& held);
  Result<Instant> show_sources(const Held& held);
  void let_go(const fuse::Router::Branches& branches);
  void prune();

  const Settings& settings_;
  Views& views_;
  Workspaces& workspaces_;
  NamedSources& sources_;
  std::atomic<bool> resumed_ = false;

  Mutex changing_;      // Orders all changes of sessions and their branches. Taken before mutex_.
  Instant next_prune_;  // Guarded by changing_.

  Mutex mutex_;
  std::map<std::uint64_t, Held> held_;  // Guarded by mutex_.
};

}  // namespace feedline
