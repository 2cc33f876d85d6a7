#pragma once

#include "app/worker/named_sources.h"
#include "app/worker/view_factory.h"
#include "base/mutex.h"
#include "control/control_channel.h"
#include "frontends/fuse/volume_session.h"
#include "volumes/volumes.h"

namespace feedline {

/// Runs a job, sends its progress to the channel, and cancels it if the client disconnects.
Result<Done> with_progress(
    const std::string& source, const ControlChannel& channel,
    const std::function<Result<Done>(volume::JobProgress& progress, const Cancel& cancel)>& job);

/// Handles the commands for volumes, and serves the volume mounts that go through FUSE. Thread-safe.
class VolumeHandler {
 public:
  VolumeHandler(const Settings& settings, const std::string& state_folder, ViewFactory& views,
                NamedSources& sources);

  Result<Done> seal(const SealVolume& command, const ControlChannel& channel);
  Result<Done> verify(const volume::VolumeRequest& request, const ControlChannel& channel);
  Result<Done> remove(const volume::VolumeRequest& request, const Cancel& cancel);
  Result<VolumeList> list(const ListVolumes& command, const Cancel& cancel);

  Result<Mount> inspect(Mount mount, const Cancel& cancel);
  Result<Done> attach(const AttachMount& command, std::vector<Fd> descriptors, std::shared_ptr<Meter> meter);
  Result<Done> preload(const StartPreload& command, const ControlChannel& channel);
  Result<Done> evict(const Target& target, const Cancel& cancel);

  /// Records which repository holds a volume, as another member has reported.
  Result<> record_location(const std::string& name, const std::string& store);

  /// Releases the mounts that have ended.
  void reap();

  std::vector<Progress> preloads();
  volume::Repositories& repositories() { return repositories_; }

 private:
  Result<std::shared_ptr<View>> open_source_view(const volume::StorageLocation& source, const Cancel& cancel);
  void replicate_location(const std::string& name, const std::optional<SourceAddress>& store);

  const Settings& settings_;
  ViewFactory& views_;
  NamedSources& sources_;
  volume::Repositories repositories_;
  volume::KnownAddresses known_repositories_;
  volume::Volumes volumes_;

  Mutex mutex_;  // Guards these two.
  std::map<std::uint64_t, std::unique_ptr<fuse::VolumeSession>> sessions_;
  std::map<const volume::JobProgress*, std::string> preloads_;

  PeriodicTask gc_ticker_;
};

}  // namespace feedline
