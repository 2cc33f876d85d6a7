#pragma once

#include "app/worker/named_sources.h"
#include "app/worker/progress_reporter.h"
#include "app/worker/view_factory.h"
#include "base/mutex.h"
#include "frontends/fuse/volume_session.h"
#include "volumes/volumes.h"

namespace feedline {

Progress progress_from(const std::string& source, const volume::JobProgress& progress);

/// Handles the commands for volumes, and serves the volume mounts that go through FUSE. Thread-safe.
class VolumeHandler {
 public:
  /// Hears which repository holds a volume, or that none does.
  using OnLocation =
      std::function<void(const std::string& name, const std::optional<SourceAddress>& repository)>;

  VolumeHandler(const Settings& settings, const std::string& state_folder, Cache& cache, ViewFactory& views,
                NamedSources& sources, OnLocation on_location);

  Result<Done> seal(const SealVolume& command, const ControlChannel& channel);
  Result<Done> verify(const volume::VolumeRequest& request, const ControlChannel& channel);
  Result<Done> remove(const volume::VolumeRequest& request, const Cancel& cancel);
  Result<VolumeList> list(const ListVolumes& command, const Cancel& cancel);

  Result<Mount> inspect(Mount mount, const Cancel& cancel);
  Result<Done> attach(const AttachMount& command, std::vector<Fd> descriptors, std::shared_ptr<Meter> meter);
  Result<Done> preload(const StartPreload& command, const ControlChannel& channel);
  Result<CachedBytes> measure(const Target& target, const Cancel& cancel);
  Result<Done> evict(const Target& target, const Cancel& cancel);

  /// Records which repository holds a volume, as another member has reported.
  Result<> record_location(const std::string& name, const std::string& repository);

  /// Releases the mounts that have ended.
  void reap();

  std::vector<Progress> preloads();
  volume::Repositories& repositories() { return repositories_; }

 private:
  Result<bool> has_private_files(const volume::LocatedVolume& located, const Cancel& cancel);
  Result<std::shared_ptr<View>> open_source_view(const volume::StorageLocation& source, const Cancel& cancel);

  const Settings& settings_;
  ViewFactory& views_;
  NamedSources& sources_;
  volume::Repositories repositories_;
  volume::KnownAddresses known_repositories_;
  volume::TenantCopies tenant_copies_;
  volume::Volumes volumes_;

  Mutex mutex_;
  Lru<bool> has_private_files_ FL_GUARDED_BY(mutex_){4096};  // By the digest of an index.
  std::map<std::uint64_t, std::unique_ptr<fuse::VolumeSession>> sessions_ FL_GUARDED_BY(mutex_);
  std::map<const volume::JobProgress*, std::string> preloads_ FL_GUARDED_BY(mutex_);

  PeriodicTask gc_task_;
};

}  // namespace feedline
