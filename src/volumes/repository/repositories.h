// This machine's side of all stores, for volumes and images alike.
//
// A store on one of the machine's own disks is used in place. Of any other, the machine keeps a copy of what
// it has opened or preloaded. A copy is itself a store in a folder, so the kernel mounts both in one way.
#pragma once

#include "base/mutex.h"
#include "volumes/repository/index_loader.h"
#include "volumes/repository/keyed_mutex.h"
#include "volumes/repository/volume_gc.h"
#include "volumes/types/job_progress.h"

namespace feedline::volume {

/// Thread-safe.
class Repositories {
 public:
  using OpenView = std::function<Result<std::shared_ptr<View>>(const StorageLocation& store)>;

  Repositories(Cache& cache, std::uint64_t memory, OpenView open_view);

  Result<std::shared_ptr<Repository>> open(const StorageLocation& store);

  /// The daemon's own store, and the copies.
  [[nodiscard]] std::vector<std::string> local_folders() const;

  /// One of those, or a store that is used in place and only read.
  std::shared_ptr<Repository> open_folder(const std::string& folder) {
    return std::make_shared<Repository>(folder, quota_);
  }
  [[nodiscard]] bool is_copy(const VolumeStorage& storage) const {
    return storage.repository().path_of("").starts_with(folder_ + "/copies/");
  }

  /// The machine's copy of a shelf, or the shelf itself if that is used in place.
  VolumeStorage local_of(const VolumeStorage& storage);

  /// Asks the store, for a few seconds at most. In an outage the copy answers, to credentials that the store
  /// has accepted before.
  Result<VersionRecord> find_version(const VolumeStorage& storage, std::uint32_t number,
                                     const Cancel& cancel);

  Result<OpenVersion> open(const VolumeStorage& storage, const VersionRecord& version, const Cancel& cancel);

  /// The same with the store's own index, whatever is known of it.
  Result<OpenVersion> open_verified(const VolumeStorage& storage, const VersionRecord& version,
                                    const Cancel& cancel);

  enum class Trust : std::uint8_t { complete_copies, nothing };

  /// Puts all of it on this machine, and returns how much that fetched.
  Result<std::uint64_t> download(const OpenVersion& opened, Trust trust, JobProgress& progress,
                                 const Cancel& cancel);

  /// Drops the machine's copy of a version, or with 0 of all.
  Result<GcResult> drop_copy(const VolumeStorage& storage, std::uint32_t number, const Cancel& cancel);

  /// Frees what nothing uses, in the store and in the copy. What a mount keeps goes at a later `tidy`.
  Result<GcResult> collect_garbage(const VolumeStorage& storage, const Cancel& cancel);

  /// Call it now and then.
  void collect_deferred_garbage(const Cancel& cancel);

  /// Held while a shelf is being built on, and while its copy changes.
  KeyedMutex& volume_locks() { return volume_locks_; }
  MemoryBudget& build_slots() { return build_slots_; }

  /// What one build may have of bytes on their way in, and again of those on their way out.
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
  KeyedMutex volume_locks_;
  MemoryBudget build_slots_;

  Mutex mutex_;
  std::map<std::string, VolumeStorage> deferred_gc_;  // Guarded by mutex_. By their ids.
};

/// Gives a store a few seconds to answer, since a user would rather hear of an outage than sit through it.
template <class Ask>
auto with_short_timeout(const Cancel& cancel, const Ask& ask, Duration limit = 6s) {
  const Cancel late = cancel_after(limit);
  auto answer = ask([&] { return late() || cancel(); });
  if (!answer && answer.error().kind == ErrorKind::cancelled && !cancel()) {
    answer = fail(ErrorKind::unavailable, "{}. Check the endpoint and the network", answer.error().message);
  }
  return answer;
}

}  // namespace feedline::volume
