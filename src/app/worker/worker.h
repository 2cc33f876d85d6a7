#pragma once

#include <list>

#include "app/control/channel.h"
#include "app/worker/image_commands.h"
#include "app/worker/membership.h"
#include "app/worker/sampler.h"
#include "app/worker/sessions.h"
#include "app/worker/table_commands.h"
#include "app/worker/volume_commands.h"
#include "app/worker/web_services.h"
#include "base/mutex.h"
#include "cache/preload.h"

namespace feedline {

/// Carries out the supervisor's calls. It holds nothing that a successor can't find again. Thread-safe.
class Worker {
 public:
  /// `state_folder` is the daemon's.
  Worker(Settings settings, const std::string& state_folder, Cache& cache);

  /// Joins the cluster, if the settings name one. It comes before the first command.
  Result<> join();

  /// Takes one command, and answers it.
  void serve(Channel& channel);

  /// Lets go of what has ended.
  void reap() {
    sessions_.reap();
    volumes_.reap();
  }

 private:
  using Running = std::pair<std::string, const Preload*>;

  Result<Mount> inspect_mount(Mount mount, const Cancel& cancel);
  Result<Done> attach(const Attach& command, std::vector<Fd> descriptors);
  Result<Done> listen(const Endpoint& endpoint, std::vector<Fd> descriptors);
  Result<Done> add_source(AddSource command, const Cancel& cancel);
  Result<SourceList> list_sources();
  Result<> show_sources(const Cancel& cancel);
  void show_change(const std::string& origin, const std::string& key, const Cancel& cancel);
  std::uint64_t forget(const cluster::Forget& order, const Cancel& cancel);
  Result<Done> preload(const StartPreload& command, Target target, const Channel& channel);
  Result<Done> load_table(table::Request request, const Channel& channel);
  Result<Done> prefetch(const Prefetch& command, const Cancel& cancel);
  Result<Done> evict(const Target& target, const Cancel& cancel);
  Result<Done> refresh(const Target& target, const Cancel& cancel);
  Result<Done> sync(Sync command, const Cancel& cancel);
  Result<Message> unsent(Unsent command, const Cancel& cancel);

  /// Puts the source behind a name of the tree in its place, and returns its origin. That is empty if it
  /// means all.
  Result<std::string> resolve_written(Target& target, const Cancel& cancel);
  Result<Done> try_source(const Target& target, const Cancel& cancel);
  Status status();

  /// Does `work` for each source that the target stands for.
  Result<Done> for_each_source(const Target& target, const std::function<Result<Done>(const Target&)>& work);

  const Settings settings_;
  Cache& cache_;
  const std::string state_folder_;
  Sampler sampler_;
  Views views_;
  NamedSources sources_;
  TableCommands tables_;
  VolumeCommands volumes_;
  ImageCommands images_;
  Membership membership_;
  Workspaces workspaces_;
  Sessions sessions_;
  WebServices web_;

  Mutex mutex_;
  std::list<Running> preloads_;  // Guarded by mutex_.
};

}  // namespace feedline
