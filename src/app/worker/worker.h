// This folder is the program `feedline-worker`, the half of the daemon that owns the cache and serves all
// reads and writes. Worker wires the cache to the frontends, and passes each of the supervisor's commands to
// a handler. The supervisor may replace the worker at any time.
#pragma once

#include <list>

#include "app/worker/cluster_handler.h"
#include "app/worker/http_services.h"
#include "app/worker/image_handler.h"
#include "app/worker/mount_sessions.h"
#include "app/worker/status_sampler.h"
#include "app/worker/table_handler.h"
#include "app/worker/volume_handler.h"
#include "base/mutex.h"
#include "control/control_channel.h"
#include "view/preload.h"

namespace feedline {

/// Runs the supervisor's commands. It holds no state that the next worker can't recover. Thread-safe.
class Worker {
 public:
  /// `state_folder` is the daemon's.
  Worker(Settings settings, const std::string& state_folder, Cache& cache);

  /// Joins the cluster, if the settings name one. Call it before the first command.
  Result<> join();

  /// Receives one command, runs it, and sends the response.
  void serve(ControlChannel& channel);

  /// Releases the mounts that have ended.
  void reap() {
    sessions_.reap();
    volumes_.reap();
  }

 private:
  using RunningPreload = std::pair<std::string, const Preload*>;

  Result<Message> execute(const Message& command, ControlChannel& channel);
  Result<Mount> inspect_mount(Mount mount, const Cancel& cancel);
  Result<Done> attach(const AttachMount& command, std::vector<Fd> descriptors);
  Result<Done> listen(const EndpointInfo& endpoint, std::vector<Fd> descriptors);
  Result<Done> add_source(AddSource command, const Cancel& cancel);
  Result<SourceList> list_sources();
  Result<> sync_sources(const Cancel& cancel);
  void invalidate_key(const std::string& origin, const std::string& key, const Cancel& cancel);
  std::uint64_t invalidate(const cluster::ForgetRequest& request, const Cancel& cancel);

  /// What limits a preload of a repository of the Hub.
  struct PreloadScope {
    std::string commit;
    bool only_recorded = false;
  };

  Result<Done> preload(const StartPreload& command, Target target, const PreloadScope& scope,
                       const ControlChannel& channel);
  Result<Done> preload_in_hub(const StartPreload& command, const ControlChannel& channel);
  Result<Done> load_table(table::LoadRequest request, const ControlChannel& channel);
  Result<Done> prefetch(const StartPrefetch& command, const Cancel& cancel);
  Result<Done> evict(const Target& target, const Cancel& cancel);
  Result<CachedBytes> measure(const Target& target, const Cancel& cancel);
  Result<Done> refresh(const Target& target, const Cancel& cancel);
  Result<Done> sync(Sync command, const Cancel& cancel);
  Result<Message> unsent(UnsentCommand command, const Cancel& cancel);

  /// Replaces a feedline:// target with its source, and returns the source's origin. The origin is empty if
  /// the target means all sources.
  Result<std::string> resolve_origin(Target& target, const Cancel& cancel);
  Result<WriteReport> try_writing(const Target& target, const Cancel& cancel);
  Result<Done> try_source(const Target& target, const Cancel& cancel);
  DaemonStatus status();

  /// Calls `work` for each source that the target covers. A source that fails doesn't stop the others.
  Result<Done> for_each_source(const Target& target, const std::function<Result<Done>(const Target&)>& work);

  const Settings settings_;
  Cache& cache_;
  const std::string state_folder_;
  StatusSampler sampler_;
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
  std::list<RunningPreload> preloads_ FL_GUARDED_BY(mutex_);
};

}  // namespace feedline
