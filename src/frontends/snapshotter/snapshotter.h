// This folder is a snapshotter for containerd, based on overlayfs. Each snapshot has a numbered folder with
// its record and its files. A preloaded layer's files are an EROFS mount in that folder, so a running
// container depends on no process of Feedline.
#pragma once

#include "base/mutex.h"
#include "frontends/snapshotter/snapshot_record.h"

namespace feedline::snapshotter {

/// The public methods are the calls of containerd's snapshots service. Thread-safe.
class Snapshotter {
 public:
  /// A mount for containerd to make.
  struct MountSpec {
    std::string type;
    std::string source;
    std::vector<std::string> options;
  };

  struct DiskUsage {
    std::uint64_t bytes = 0;
    std::uint64_t inodes = 0;
  };

  /// `from_files` is as for `erofs::mount`.
  Snapshotter(std::string folder, image::Images& images, bool from_files);

  /// Creates a view or an active snapshot. If containerd is about to unpack a layer that is preloaded for the
  /// image's OCI repository, the preloaded layer is committed instead. The call then fails as `exists`, which
  /// tells containerd to skip the download.
  Result<MountSpec> prepare(SnapshotRecord wanted, const Cancel& cancel);

  Result<MountSpec> mount_of(const std::string& name);

  /// `parent` is for a snapshot that was made without one.
  Result<> commit(const std::string& key, const std::string& name, const std::string& parent, Labels labels);
  Result<> remove(const std::string& name);
  Result<SnapshotRecord> find(const std::string& name);

  /// With no `paths`, all labels are replaced.
  Result<SnapshotRecord> update(const std::string& name, const Labels& labels,
                                const std::vector<std::string>& paths);

  /// The snapshots that match any filter, or all if there is no filter.
  Result<std::vector<SnapshotRecord>> list(const std::vector<std::string>& filters);
  Result<DiskUsage> usage(const std::string& name);

  /// Frees the folders and the layers that removed snapshots have left.
  Result<> clean_up(const Cancel& cancel);

  /// The chain IDs of the snapshots that are preloaded layers.
  std::set<std::string> preloaded_layers();

 private:
  struct StoredSnapshot {
    SnapshotRecord snapshot;
    std::uint64_t number = 0;
    std::optional<DiskUsage> usage;  // Cached, for a committed snapshot.
  };

  [[nodiscard]] std::string folder_of(std::uint64_t number) const {
    return format_text("{}/{}", folder_, number);
  }
  [[nodiscard]] std::string files_of(const StoredSnapshot& stored) const {
    return folder_of(stored.number) + "/fs";
  }
  Result<bool> commit_preloaded(SnapshotRecord wanted, const std::string& chain_id, const Cancel& cancel);

  Result<std::string> chain_id_of(const std::string& name);

  Result<StoredSnapshot*> find_stored(const std::string& name) FL_REQUIRES(mutex_);
  Result<> check_parent(const std::string& parent) FL_REQUIRES(mutex_);
  Result<StoredSnapshot*> add(const SnapshotRecord& snapshot) FL_REQUIRES(mutex_);
  Result<> save(const StoredSnapshot& stored) const FL_REQUIRES(mutex_);
  Result<> mount_layer(const StoredSnapshot& stored) FL_REQUIRES(mutex_);
  Result<MountSpec> mount_of(const StoredSnapshot& top) FL_REQUIRES(mutex_);

  const std::string folder_;
  image::Images& images_;
  const bool from_files_;

  Mutex mutex_;
  std::map<std::string, StoredSnapshot> snapshots_ FL_GUARDED_BY(mutex_);  // By name.
  std::uint64_t last_number_ FL_GUARDED_BY(mutex_) = 0;
};

}  // namespace feedline::snapshotter
