#pragma once

#include "volumes/build/build_version.h"
#include "volumes/known_addresses.h"

namespace feedline::volume {

/// Volumes by their names. A name means the volume in the store that the command gives, or else in the
/// daemon's own, in the one last given for that name, or in the one of its settings. Thread-safe.
class Volumes {
 public:
  struct Dependencies {
    Repositories& repositories;
    KnownAddresses& known_addresses;
    std::optional<SourceAddress> default_repository;

    /// Each call gives a view of the source as it is now.
    std::function<Result<std::shared_ptr<View>>(const StorageLocation& source, const Cancel& cancel)>
        open_source_view;

    /// Tells the cluster, if any, of a volume's store, or that it has none any more.
    std::function<void(const std::string& name, const std::optional<SourceAddress>& store)>
        on_repository_changed;
  };

  struct SealResult {
    BuildResult built;
    bool is_new = false;
  };

  struct ListResult {
    std::vector<VersionSummary> versions;
    std::vector<std::string> problems;  ///< With stores that could not be asked.
  };

  explicit Volumes(Dependencies setup) : deps_(std::move(setup)) {}

  /// `command` is the same when a new worker repeats the call.
  Result<SealResult> create(const VolumeRequest& request, const SourceAddress& source, std::uint64_t command,
                            JobProgress& progress, const Cancel& cancel);
  Result<SealResult> update(const VolumeRequest& request, const std::optional<SourceAddress>& source,
                            std::uint64_t command, JobProgress& progress, const Cancel& cancel);

  Result<ListResult> list(const std::optional<SourceAddress>& store, const Caller& caller,
                          const Cancel& cancel);

  /// Returns how many versions it checked, and how much of this machine's copy it had to fetch again.
  Result<std::pair<std::size_t, std::uint64_t>> verify(const VolumeRequest& request, JobProgress& progress,
                                                       const Cancel& cancel);

  Result<GcResult> remove(const VolumeRequest& request, const Cancel& cancel);

  Result<LocatedVolume> locate(const VolumeRequest& request, const Cancel& cancel);
  Result<OpenVersion> open(const LocatedVolume& located, const Cancel& cancel);

  Result<VersionRecord> preload(const VolumeRequest& request, JobProgress& progress, const Cancel& cancel);
  Result<GcResult> evict(const VolumeRequest& request, const Cancel& cancel);

  /// What another member has announced.
  Result<> set_repository_of(const std::string& name, const std::optional<SourceAddress>& store);

 private:
  struct ResolvedVolume {
    StorageLocation location;
    VolumeStorage storage;
  };

  Result<ResolvedVolume> resolve_in(StorageLocation store, const std::string& name);
  Result<ResolvedVolume> resolve(const VolumeRequest& request);
  Result<LocatedVolume> locate(const ResolvedVolume& found, const VolumeRequest& request,
                               const Cancel& cancel);
  Result<SealResult> seal_into(const ResolvedVolume& found, const OpenVersion* base,
                               const StorageLocation& source, std::uint64_t command, JobProgress& progress,
                               const Cancel& cancel);
  Result<SourceAddress> source_of(const ResolvedVolume& found, const VersionRecord& version);
  Result<> remember_addresses(const ResolvedVolume& found, const std::string& name,
                              const std::optional<SourceAddress>& source);
  Result<> list_repository(const StorageLocation& store, std::optional<std::string> name, ListResult& out,
                           const Cancel& cancel);

  const Dependencies deps_;
};

}  // namespace feedline::volume
