// This folder implements sealed volumes: immutable, numbered versions of a source's files, which the kernel
// mounts as EROFS. `Volumes` carries out the `feedline volume` commands. The subfolders hold the index format
// (erofs/), the making of a version (build/), where versions are stored (repository/), and the types that
// commands exchange (types/).
#pragma once

#include "volumes/build/build_version.h"
#include "volumes/known_addresses.h"
#include "volumes/tenant_copies.h"

namespace feedline::volume {

/// Creates, updates, lists, verifies and deletes volumes. A volume's name is looked up in the repository that
/// the command gives. If it gives none, the order is: the daemon's local repository, the repository last
/// given for that name, and the default repository of the settings. Thread-safe.
class Volumes {
 public:
  struct Dependencies {
    Repositories& repositories;
    KnownAddresses& known_addresses;
    TenantCopies& tenant_copies;
    std::optional<SourceAddress> default_repository;

    /// Opens a view that shows the source's current state, and no cached listing from before the call.
    std::function<Result<std::shared_ptr<View>>(const StorageLocation& source, const Cancel& cancel)>
        open_source_view;

    /// Is called when a volume's repository becomes known, or with nothing when the volume is deleted, so
    /// that the cluster can be told.
    std::function<void(const std::string& name, const std::optional<SourceAddress>& location)>
        on_repository_changed;
  };

  struct SealResult {
    BuildResult built;
    bool is_new = false;  ///< This command made the version.
  };

  struct ListResult {
    std::vector<VersionSummary> versions;
    std::vector<std::string> problems;  ///< One message for each repository that could not be listed.
  };

  explicit Volumes(Dependencies deps) : deps_(std::move(deps)) {}

  /// `command` identifies the user's command, and stays the same when a restarted worker repeats the call.
  Result<SealResult> create(const VolumeRequest& request, const SourceAddress& source, std::uint64_t command,
                            JobProgress& progress, const Cancel& cancel);
  Result<SealResult> update(const VolumeRequest& request, const std::optional<SourceAddress>& source,
                            std::uint64_t command, JobProgress& progress, const Cancel& cancel);

  Result<ListResult> list(const std::optional<SourceAddress>& location, const Caller& caller,
                          const Cancel& cancel);

  /// Returns the number of versions checked, and the bytes of this machine's copy that had to be downloaded
  /// again.
  Result<std::pair<std::size_t, std::uint64_t>> verify(const VolumeRequest& request, JobProgress& progress,
                                                       const Cancel& cancel);

  /// Deletes one version, or with the number 0 the whole volume.
  Result<GcResult> remove(const VolumeRequest& request, const Cancel& cancel);

  /// Finds a version and its files, for a mount.
  Result<LocatedVolume> locate(const VolumeRequest& request, const Cancel& cancel);
  Result<OpenVersion> open(const LocatedVolume& located, const Cancel& cancel);

  /// These make and drop this machine's copy of a volume whose repository is elsewhere.
  Result<VersionRecord> preload(const VolumeRequest& request, JobProgress& progress, const Cancel& cancel);
  Result<GcResult> evict(const VolumeRequest& request, const Cancel& cancel);

  /// Records a volume's repository as another member of the cluster reported it.
  Result<> set_repository_of(const std::string& name, const std::optional<SourceAddress>& location);

 private:
  struct ResolvedVolume {
    StorageLocation location;
    VolumeStorage storage;

    /// With a short timeout, and an error that names the repository. 0 stands for the newest version.
    [[nodiscard]] Result<VersionRecord> read_version(std::uint32_t number, const Cancel& cancel) const;
  };

  Result<ResolvedVolume> resolve_in(StorageLocation location, const std::string& name);
  Result<ResolvedVolume> resolve(const VolumeRequest& request);

  /// Unless the request says otherwise, what is written is encrypted and stored like the newest version.
  Result<ResolvedVolume> resolve_to_change(const VolumeRequest& request, const Cancel& cancel);
  Result<LocatedVolume> locate(const ResolvedVolume& resolved, const VolumeRequest& request,
                               const Cancel& cancel);
  Result<SealResult> seal_into(const ResolvedVolume& resolved, const OpenVersion* base,
                               StorageLocation source, std::uint64_t command, JobProgress& progress,
                               const Cancel& cancel);
  Result<SourceAddress> source_of(const ResolvedVolume& resolved, const VersionRecord& version);
  Result<> remember_addresses(const ResolvedVolume& resolved, const std::string& name,
                              const std::optional<SourceAddress>& source);
  Result<> list_repository(const StorageLocation& location, std::optional<std::string> name, ListResult& out,
                           const Cancel& cancel);

  const Dependencies deps_;
  Repositories& repositories_ = deps_.repositories;
};

}  // namespace feedline::volume
