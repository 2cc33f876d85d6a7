// containerd's snapshots, as overlays. Each has a numbered folder with its record and its files. A preloaded
// layer's files are a kernel's mount on that folder, so a container needs neither this process nor any other.
#pragma once

#include "base/mutex.h"
#include "frontends/snapshotter/snapshot_record.h"

namespace feedline::snapshotter {

/// Thread-safe.
class Snapshotter {
 public:
  /// For containerd to make.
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

  /// Of a view or an active snapshot. If containerd is about to unpack a layer that is preloaded for the
  /// image's repository, that is committed in its place, and the call fails as `exists`, by which containerd
  /// knows to skip the download.
  Result<MountSpec> prepare(SnapshotRecord wanted, const Cancel& cancel);

  Result<MountSpec> mount_of(const std::string& name);

  /// `parent` is for a snapshot that was made without one.
  Result<> commit(const std::string& key, const std::string& name, const std::string& parent, Labels labels);
  Result<> remove(const std::string& name);
  Result<SnapshotRecord> find(const std::string& name);

  /// With no `paths`, all labels are replaced.
  Result<SnapshotRecord> update(const std::string& name, const Labels& labels,
                                const std::vector<std::string>& paths);

  /// Those that match any filter, or all if there is none.
  Result<std::vector<SnapshotRecord>> list(const std::vector<std::string>& filters);
  Result<DiskUsage> usage(const std::string& name);

  /// Frees what removed snapshots had.
  Result<> clean_up(const Cancel& cancel);

  /// The chain IDs of the preloaded layers among them.
  std::set<std::string> preloaded_layers();

 private:
  struct StoredSnapshot {
    SnapshotRecord snapshot;
    std::uint64_t number = 0;
    std::optional<DiskUsage> usage;  // Of a committed one, once it is known.
  };

  [[nodiscard]] std::string folder_of(std::uint64_t number) const {
    return format_text("{}/{}", folder_, number);
  }
  [[nodiscard]] std::string files_of(const StoredSnapshot& held) const {
    return folder_of(held.number) + "/fs";
  }
  Result<bool> commit_preloaded(SnapshotRecord wanted, const std::string& chain_id, const Cancel& cancel);

  Result<std::string> chain_id_of(const std::string& name);

  // These need mutex_.
  Result<StoredSnapshot*> find_stored(const std::string& name);
  Result<> check_parent(const std::string& parent);
  Result<StoredSnapshot*> add(const SnapshotRecord& snapshot);
  Result<> save(const StoredSnapshot& held) const;
  Result<> mount_layer(const StoredSnapshot& held);
  Result<MountSpec> mount_of(const StoredSnapshot& top);

  const std::string folder_;
  image::Images& images_;
  const bool from_files_;

  Mutex mutex_;
  std::map<std::string, StoredSnapshot> snapshots_;  // Guarded by mutex_. By name.
  std::uint64_t last_number_ = 0;                    // Guarded by mutex_.
};

}  // namespace feedline::snapshotter
