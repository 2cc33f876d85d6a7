#pragma once

#include "app/control/channel.h"
#include "app/worker/named_sources.h"
#include "app/worker/views.h"
#include "base/mutex.h"
#include "formats/volume/volumes.h"
#include "frontends/fuse/volume_session.h"

namespace feedline {

/// Sends a job's progress while it runs, and tells it when nobody waits any more.
Result<Done> with_progress(
    const std::string& source, const Channel& channel,
    const std::function<Result<Done>(volume::Tally& tally, const Cancel& cancel)>& job);

/// The worker's commands for volumes, and those of their mounts that it answers for. Thread-safe.
class VolumeCommands {
 public:
  VolumeCommands(const Settings& settings, const std::string& state_folder, Views& views,
                 NamedSources& sources);

  Result<Done> seal(const SealVolume& command, const Channel& channel);
  Result<Done> verify(const volume::Request& request, const Channel& channel);
  Result<Done> remove(const volume::Request& request, const Cancel& cancel);
  Result<VolumeList> list(const ListVolumes& command, const Cancel& cancel);

  Result<Mount> inspect(Mount mount, const Cancel& cancel);
  Result<Done> attach(const Attach& command, std::vector<Fd> descriptors, std::shared_ptr<Meter> meter);
  Result<Done> preload(const StartPreload& command, const Channel& channel);
  Result<Done> evict(const Target& target, const Cancel& cancel);

  /// What another member has announced.
  Result<> learn(const std::string& name, const std::string& store);

  /// Lets go of the mounts that have ended.
  void reap();

  std::vector<Progress> preloads();
  volume::Stores& stores() { return stores_; }

 private:
  Result<std::shared_ptr<View>> look_at(const volume::Place& source, const Cancel& cancel);
  void announce(const std::string& name, const std::optional<Address>& store);

  const Settings& settings_;
  Views& views_;
  NamedSources& sources_;
  volume::Stores stores_;
  volume::AddressBook book_;
  volume::Volumes volumes_;

  Mutex mutex_;  // Guards these two.
  std::map<std::uint64_t, std::unique_ptr<fuse::VolumeSession>> sessions_;
  std::map<const volume::Tally*, std::string> preloads_;

  Ticker tidier_;
};

}  // namespace feedline
