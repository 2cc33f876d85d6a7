#pragma once

#include <list>

#include "app/worker/cluster_handler.h"
#include "app/worker/http_services.h"
#include "app/worker/image_handler.h"
#include "app/worker/load_sampler.h"
#include "app/worker/mount_sessions.h"
#include "app/worker/table_handler.h"
#include "app/worker/volume_handler.h"
#include "base/mutex.h"
#include "control/control_channel.h"
#include "view/preload.h"

namespace feedline {

/// Carries out the supervisor's calls. It holds nothing that a successor can't find again. Thread-safe.
class Worker {
 public:
  /// `state_folder` is the daemon's.
  Worker(Settings settings, const std::string& state_folder, Cache& cache);

  /// Joins the cluster, if the settings name one. It comes before the first command.
  Result<> join();

  /// Takes one command, and answers it.
  void serve(ControlChannel& channel);

  /// Lets go of what has ended.
  void reap() {
    sessions_.reap();
    volumes_.reap();
  }

 private:
  using RunningPreload = std::pair<std::string, const Preload*>;

  Result<Mount> inspect_mount(Mount mount, const Cancel& cancel);
  Result<Done> attach(const AttachMount& command, std::vector<Fd> descriptors);
  Result<Done> listen(const EndpointInfo& endpoint, std::vector<Fd> descriptors);
  Result<Done> add_source(AddSource command, const Cancel& cancel);
  Result<SourceList> list_sources();
  Result<> sync_sources(const Cancel& cancel);
  void invalidate_key(const std::string& origin, const std::string& key, const Cancel& cancel);
  std::uint64_t invalidate(const cluster::ForgetRequest& request, const Cancel& cancel);
  Result<Done> preload(const StartPreload& command, Target target, const ControlChannel& channel);
  Result<Done> load_table(table::LoadRequest request, const ControlChannel& channel);
  Result<Done> prefetch(const StartPrefetch& command, const Cancel& cancel);
  Result<Done> evict(const Target& target, const Cancel& cancel);
  Result<Done> refresh(const Target& target, const Cancel& cancel);
  Result<Done> sync(Sync command, const Cancel& cancel);
  Result<Message> unsent(UnsentCommand command, const Cancel& cancel);

  /// Puts the source behind a name of the tree in its place, and returns its origin. That is empty if it
  /// means all.
  Result<std::string> resolve_origin(Target& target, const Cancel& cancel);
  Result<Done> try_source(const Target& target, const Cancel& cancel);
  DaemonStatus status();

  /// Does `work` for each source that the target stands for.
  Result<Done> for_each_source(const Target& target, const std::function<Result<Done>(const Target&)>& work);

  const Settings settings_;
  Cache& cache_;
  const std::string state_folder_;
  LoadSampler sampler_;
  ViewFactory views_;
  NamedSources sources_;
  TableHandler tables_;
  VolumeHandler volumes_;
  ImageHandler images_;
  ClusterHandler cluster_;
  Workspaces workspaces_;
  MountSessions sessions_;
  HttpServices http_;

  Mutex mutex_;
  std::list<RunningPreload> preloads_;  // Guarded by mutex_.
};

}  // namespace feedline
