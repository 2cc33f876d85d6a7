// This folder stores volumes and image layers in repositories, downloads them, verifies them, and frees them
// (GC). A repository is a bucket's prefix or a folder, which users name with `--store`.
//
// A repository on one of this machine's own disks is used in place. Of any other, the machine has a copy of
// the versions that it has opened or preloaded. A copy is itself a repository in a folder, so the kernel
// mounts both alike.
#pragma once

#include "base/mutex.h"
#include "base/single_flight.h"
#include "volumes/repository/index_loader.h"
#include "volumes/repository/volume_gc.h"
#include "volumes/types/job_progress.h"

namespace feedline::volume {

/// This machine's access to all repositories, and its copies of them. Thread-safe.
class Repositories {
 public:
  using OpenView = std::function<Result<std::shared_ptr<View>>(const StorageLocation& location)>;

  Repositories(Cache& cache, std::uint64_t memory, OpenView open_view);

  Result<std::shared_ptr<Repository>> open(const StorageLocation& location);

  /// The folders of the daemon's local repository and of the copies.
  [[nodiscard]] std::vector<std::string> local_folders() const;

  /// Opens one of `local_folders`, or a repository that is used in place and only read.
  std::shared_ptr<Repository> open_folder(const std::string& folder) {
    return std::make_shared<Repository>(folder, quota_);
  }
  [[nodiscard]] bool is_copy(const VolumeStorage& storage) const {
    return storage.repository().path_of("").starts_with(folder_ + "/copies/");
  }

  /// This machine's copy of a volume, or `storage` itself if that is used in place.
  VolumeStorage local_of(const VolumeStorage& storage);

  /// Reads a version's record from the repository, with a timeout of a few seconds. During an outage it falls
  /// back on the copy, but only for credentials that the repository has accepted before.
  Result<VersionRecord> find_version(const VolumeStorage& storage, std::uint32_t number,
                                     const Cancel& cancel);

  Result<OpenVersion> open(const VolumeStorage& storage, const VersionRecord& version, const Cancel& cancel);

  /// Like `open`, but first checks the digest of the index in the repository itself, ignoring copies and
  /// caches.
  Result<OpenVersion> open_verified(const VolumeStorage& storage, const VersionRecord& version,
                                    const Cancel& cancel);

  /// Which local bytes a download assumes to be intact, without reading them.
  enum class Trust : std::uint8_t { complete_copies, nothing };

  /// Puts the whole version on this machine, and returns the bytes fetched.
  Result<std::uint64_t> download(const OpenVersion& opened, JobProgress& progress, const Cancel& cancel,
                                 Trust trust = Trust::complete_copies);

  /// Drops this machine's copy of a version, or with 0 its copies of all versions.
  Result<GcResult> drop_copy(const VolumeStorage& storage, std::uint32_t number, const Cancel& cancel);
  Result<GcResult> drop_from_copy(const VolumeStorage& copy, std::uint32_t number, const Cancel& cancel);

  /// Frees unused data in the repository and in the copy. Data that only a mount still uses is left to
  /// `collect_deferred_garbage`.
  Result<GcResult> collect_garbage(const VolumeStorage& storage, const Cancel& cancel);

  /// Frees the data whose mounts have ended. Call it periodically.
  void collect_deferred_garbage(const Cancel& cancel);

  /// Locks a volume on this machine until the result is destroyed. A volume is locked while it is built or
  /// deleted. Its copy has a lock of its own, which is held while the copy changes and is taken second.
  auto lock_volume(const VolumeStorage& storage, const Cancel& cancel) {
    return volume_locks_.lead(storage.id(), cancel);
  }

  /// A build takes one unit, which limits the builds that run at a time.
  MemoryBudget& build_slots() { return build_slots_; }

  /// The most bytes that one build may have in flight from its source. The same limit applies to its uploads.
  [[nodiscard]] std::uint64_t window_bytes() const { return window_bytes_; }
  [[nodiscard]] std::string build_folder_of(const VolumeStorage& storage) const {
    return folder_ + "/builds/" + storage.id();
  }
  [[nodiscard]] const std::string& folder() const { return folder_; }
  DiskQuota& quota() { return quota_; }

 private:
  Result<GcResult> collect_in(const VolumeStorage& storage, const std::set<BuildId>& mounted,
                              const Cancel& cancel);
  Result<GcResult> collect_in_copy(const VolumeStorage& copy, const Cancel& cancel);
  void update_deferred_gc(const VolumeStorage& storage, GcResult gc);
  void defer_gc_of_local_volumes();

  const std::string folder_;
  const std::uint64_t window_bytes_;
  const OpenView open_view_;
  DiskQuota quota_;
  IndexLoader index_loader_;
  SingleFlight<> volume_locks_;
  MemoryBudget build_slots_;

  Mutex mutex_;
  std::map<std::string, VolumeStorage> deferred_gc_ FL_GUARDED_BY(mutex_);  // By `VolumeStorage::id`.
};

/// Calls `request` with a timeout of a few seconds, since a user would rather hear of an outage than wait
/// through it.
template <class Request>
auto with_short_timeout(const Cancel& cancel, const Request& request, Duration timeout = 6s) {
  const Cancel timed_out = cancel_after(timeout);
  auto result = request([&] { return timed_out() || cancel(); });
  if (failed_as(result, ErrorKind::cancelled) && !cancel()) {
    result = fail(ErrorKind::unavailable, "{}. Check the endpoint and the network", result.error().message);
  }
  return result;
}

}  // namespace feedline::volume
