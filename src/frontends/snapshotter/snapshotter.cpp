#include "frontends/snapshotter/snapshotter.h"

#include <linux/magic.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <filesystem>
#include <ranges>

#include "base/log.h"
#include "frontends/erofs/erofs_mount.h"

namespace feedline::snapshotter {
namespace {

namespace fs = std::filesystem;

/// containerd gives the chain ID of the layer that it is about to download.
constexpr const char* kWantedLayerLabel = "containerd.io/snapshot.ref";

/// With `disable_snapshot_annotations = false`, containerd gives the name by which it has just fetched the
/// manifest with the puller's credentials. It overwrites what the manifest itself has under this label.
constexpr const char* kPulledImageLabel = "containerd.io/snapshot/cri.image-ref";

constexpr const char* kRecordName = "/snapshot";
constexpr mode_t kRootMode = 0755;

/// containerd passes its own name for a snapshot on as NAMESPACE/NUMBER/NAME.
std::string_view last_part_of(std::string_view name) {
  return name.substr(name.rfind('/') + 1);
}

/// A Pod's annotations become labels of its sandbox's snapshot, so labels alone prove nothing. The name of a
/// snapshot to unpack a layer into is one that no Pod can choose: "extract-RANDOM CHAIN_ID".
bool is_for_unpacking(const SnapshotRecord& snapshot, const std::string& chain_id) {
  const std::string_view name = last_part_of(snapshot.name);
  return snapshot.kind == SnapshotKind::active && name.starts_with("extract-") &&
         name.ends_with(' ' + chain_id);
}

/// The numbers of the snapshots' folders.
std::vector<std::uint64_t> numbers_in(const std::string& folder) {
  std::vector<std::uint64_t> numbers;
  std::error_code missing;
  for (const fs::path& path : fs::directory_iterator(folder, missing)) {
    if (const auto number = parse_number<std::uint64_t>(path.filename().native())) {
      numbers.push_back(*number);
    }
  }
  return numbers;
}

bool has_layer_mounted(const std::string& folder) {
  struct statfs status{};
  return ::statfs(folder.c_str(), &status) == 0 && status.f_type == EROFS_SUPER_MAGIC_V1;
}

Snapshotter::DiskUsage measure_disk_usage(const std::string& folder) {
  Snapshotter::DiskUsage usage;
  std::set<ino_t> linked;
  std::error_code error;
  for (fs::recursive_directory_iterator it(folder, error); it != end(it); it.increment(error)) {
    struct stat status{};
    if (::lstat(it->path().c_str(), &status) == 0 &&
        (S_ISDIR(status.st_mode) || status.st_nlink == 1 || linked.insert(status.st_ino).second)) {
      usage.bytes += status.st_blocks * S_BLKSIZE;
      ++usage.inodes;
    }
  }
  return usage;
}

/// An overlayfs mount has its own reference to each layer, so this doesn't affect a running container.
void remove_folder(const std::string& folder) {
  ::umount2((folder + "/fs").c_str(), MNT_DETACH | UMOUNT_NOFOLLOW);
  std::error_code error;
  if (fs::remove_all(folder, error); error && error != std::errc::no_such_file_or_directory) {
    log::warning("cannot remove {}: {}", folder, error.message());
  }
}

}  // namespace

Snapshotter::Snapshotter(std::string folder, image::Images& images, bool from_files)
    : folder_(std::move(folder)), images_(images), from_files_(from_files) {
  for (const std::uint64_t number : numbers_in(folder_)) {
    last_number_ = std::max(last_number_, number);
    const std::string path = folder_of(number) + kRecordName;
    const Result<SnapshotRecord> snapshot = read_file(path, kMiB).and_then(decode_snapshot);
    if (snapshot) {
      snapshots_[snapshot->name] = {.snapshot = *snapshot, .number = number};
    } else if (fs::exists(path)) {
      log::error("cannot read the snapshot in {}, which stays as it is: {}", folder_of(number),
                 snapshot.error().message);
    }
  }
}

Result<Snapshotter::MountSpec> Snapshotter::prepare(SnapshotRecord wanted, const Cancel& cancel) {
  wanted.created = wanted.updated = WallClock::now();
  const auto label = wanted.labels.find(kWantedLayerLabel);
  if (label != wanted.labels.end() && is_for_unpacking(wanted, label->second)) {
    const Result<bool> is_preloaded = commit_preloaded(wanted, label->second, cancel);
    if (is_preloaded == true) {
      return fail(ErrorKind::exists, "the layer {} is preloaded", label->second);
    }
    if (cancel()) {
      return cancelled();
    }
    if (!is_preloaded) {
      log::warning("containerd has to pull the layer {}: {}", printable(label->second),
                   is_preloaded.error().message);
    }
  }
  const MutexLock lock(mutex_);
  return mount_of(*FL_TRY(add(wanted)));
}

Result<bool> Snapshotter::commit_preloaded(SnapshotRecord wanted, const std::string& chain_id,
                                           const Cancel& cancel) {
  const auto name = wanted.labels.find(kPulledImageLabel);
  if (name == wanted.labels.end()) {
    return fail(ErrorKind::failed,
                "it doesn't say of which image the layer is. For Pods to use preloaded layers, set "
                "disable_snapshot_annotations = false");
  }
  const image::Images::LayerPull pull{.image = FL_TRY(image::parse_reference(name->second)),
                                      .chain_id = chain_id,
                                      .parent = FL_TRY(chain_id_of(wanted.parent))};
  const std::shared_ptr<void> retained = images_.retain_layers({chain_id});
  wanted.kind = SnapshotKind::committed;
  FL_TRY(erofs::check_support());  // Before the layer is fetched.
  wanted.layer = FL_TRY(images_.find_layer(pull, cancel));
  if (!wanted.layer) {
    return false;
  }
  FL_TRY(images_.open(*wanted.layer, cancel));  // Checks the index before the lock is taken.
  const MutexLock lock(mutex_);
  FL_TRY(add(wanted));
  return true;
}

/// containerd commits a layer that it has unpacked and checked under the layer's chain ID.
Result<std::string> Snapshotter::chain_id_of(const std::string& name) {
  if (name.empty()) {
    return "";
  }
  const SnapshotRecord snapshot = FL_TRY(find(name));
  std::string chain_id = snapshot.layer ? snapshot.layer->chain_id : std::string(last_part_of(name));
  if (!image::is_digest(chain_id)) {
    return fail(ErrorKind::failed, "its parent {} is no layer", printable(name));
  }
  return chain_id;
}

Result<Snapshotter::MountSpec> Snapshotter::mount_of(const std::string& name) {
  const MutexLock lock(mutex_);
  const StoredSnapshot& top = *FL_TRY(find_stored(name));
  if (top.snapshot.kind == SnapshotKind::committed) {
    return fail(ErrorKind::not_empty, "the snapshot {} is committed. Make a view of it", printable(name));
  }
  return mount_of(top);
}

Result<> Snapshotter::commit(const std::string& key, const std::string& name, const std::string& parent,
                             Labels labels) {
  const MutexLock lock(mutex_);
  StoredSnapshot changed = *FL_TRY(find_stored(key));
  SnapshotRecord& snapshot = changed.snapshot;
  if (snapshots_.contains(name)) {
    return fail(ErrorKind::exists, "the snapshot {} exists already", printable(name));
  }
  if (snapshot.kind != SnapshotKind::active) {
    return fail(ErrorKind::not_empty, "the snapshot {} is not active", printable(key));
  }
  if (!parent.empty() && !snapshot.parent.empty() && parent != snapshot.parent) {
    return fail(ErrorKind::usage, "the snapshot {} has another parent", printable(key));
  }
  FL_TRY(check_parent(parent));
  snapshot = {.name = name,
              .parent = parent.empty() ? snapshot.parent : parent,
              .kind = SnapshotKind::committed,
              .created = WallClock::now(),
              .updated = WallClock::now(),
              .labels = std::move(labels)};
  FL_TRY(save(changed));
  snapshots_.erase(key);
  snapshots_[name] = changed;
  return {};
}

Result<> Snapshotter::remove(const std::string& name) {
  MutexLock lock(mutex_);
  const std::string folder = folder_of(FL_TRY(find_stored(name))->number);
  const auto is_child = [&](const auto& other) { return other.second.snapshot.parent == name; };
  if (std::ranges::any_of(snapshots_, is_child)) {
    return fail(ErrorKind::not_empty, "the snapshot {} has children", printable(name));
  }
  if (::unlink((folder + kRecordName).c_str()) != 0 && errno != ENOENT) {
    return fail_errno("cannot remove {}", folder);
  }
  snapshots_.erase(name);
  lock.unlock();
  remove_folder(folder);
  return {};
}

Result<SnapshotRecord> Snapshotter::find(const std::string& name) {
  const MutexLock lock(mutex_);
  return FL_TRY(find_stored(name))->snapshot;
}

Result<SnapshotRecord> Snapshotter::update(const std::string& name, const Labels& labels,
                                           const std::vector<std::string>& paths) {
  constexpr std::string_view kLabelPathPrefix = "labels.";
  const MutexLock lock(mutex_);
  StoredSnapshot changed = *FL_TRY(find_stored(name));
  for (const std::string& path : paths.empty() ? std::vector<std::string>{"labels"} : paths) {
    if (path == "labels") {
      changed.snapshot.labels = labels;
    } else if (!path.starts_with(kLabelPathPrefix)) {
      return fail(ErrorKind::usage, "a snapshot's {} can't be changed", printable(path));
    } else if (const std::string label = path.substr(kLabelPathPrefix.size()); labels.contains(label)) {
      changed.snapshot.labels[label] = labels.at(label);
    } else {
      changed.snapshot.labels.erase(label);
    }
  }
  changed.snapshot.updated = WallClock::now();
  FL_TRY(save(changed));
  return (snapshots_[name] = changed).snapshot;
}

Result<std::vector<SnapshotRecord>> Snapshotter::list(const std::vector<std::string>& filters) {
  std::vector<SnapshotRecord> found;
  const MutexLock lock(mutex_);
  for (const StoredSnapshot& stored : snapshots_ | std::views::values) {
    bool is_wanted = filters.empty();
    for (const std::string& filter : filters) {
      is_wanted = FL_TRY(matches(stored.snapshot, filter)) || is_wanted;
    }
    if (is_wanted) {
      found.push_back(stored.snapshot);
    }
  }
  return found;
}

Result<Snapshotter::DiskUsage> Snapshotter::usage(const std::string& name) {
  MutexLock lock(mutex_);
  const StoredSnapshot stored = *FL_TRY(find_stored(name));
  lock.unlock();
  if (const auto& layer = stored.snapshot.layer) {
    return DiskUsage{.bytes = layer->version.bytes, .inodes = layer->version.files};
  }
  const DiskUsage usage = stored.usage ? *stored.usage : measure_disk_usage(files_of(stored));
  lock.lock();
  if (stored.snapshot.kind == SnapshotKind::committed && snapshots_.contains(name)) {
    snapshots_[name].usage = usage;
  }
  return DiskUsage(usage);
}

Result<> Snapshotter::clean_up(const Cancel& cancel) {
  MutexLock lock(mutex_);
  std::vector<std::uint64_t> numbers = numbers_in(folder_);
  std::erase_if(numbers, [&](std::uint64_t number) {
    return ::access((folder_of(number) + kRecordName).c_str(), F_OK) == 0 || errno != ENOENT;
  });
  lock.unlock();
  for (const std::uint64_t number : numbers) {
    remove_folder(folder_of(number));
  }
  return images_.collect_garbage(cancel);
}

std::set<std::string> Snapshotter::preloaded_layers() {
  std::set<std::string> chain_ids;
  const MutexLock lock(mutex_);
  for (const StoredSnapshot& stored : snapshots_ | std::views::values) {
    if (stored.snapshot.layer) {
      chain_ids.insert(stored.snapshot.layer->chain_id);
    }
  }
  return chain_ids;
}

Result<Snapshotter::StoredSnapshot*> Snapshotter::find_stored(const std::string& name) {
  const auto found = snapshots_.find(name);
  if (found == snapshots_.end()) {
    return fail(ErrorKind::not_found, "there is no snapshot {}", printable(name));
  }
  return &found->second;
}

Result<> Snapshotter::check_parent(const std::string& parent) {
  if (!parent.empty() && FL_TRY(find_stored(parent))->snapshot.kind != SnapshotKind::committed) {
    return fail(ErrorKind::usage, "the parent {} is not committed", printable(parent));
  }
  return {};
}

/// The record is written last, so a folder without a record is garbage.
Result<Snapshotter::StoredSnapshot*> Snapshotter::add(const SnapshotRecord& snapshot) {
  if (snapshot.name.empty() || snapshots_.contains(snapshot.name)) {
    return fail(snapshot.name.empty() ? ErrorKind::usage : ErrorKind::exists,
                "the snapshot {} exists already, or has no name", printable(snapshot.name));
  }
  FL_TRY(check_parent(snapshot.parent));
  const StoredSnapshot added{.snapshot = snapshot, .number = ++last_number_};
  const std::string folder = folder_of(added.number);
  FL_TRY(make_private_folder(folder + "/work"));
  struct stat below{};
  if (!snapshot.parent.empty()) {
    ::stat(files_of(snapshots_.at(snapshot.parent)).c_str(), &below);
  }
  const std::string files = files_of(added);
  Result<> created = ::mkdir(files.c_str(), kRootMode) == 0 && ::chmod(files.c_str(), kRootMode) == 0
                         ? mount_layer(added)
                         : fail_errno("cannot create {}", files);
  std::ignore = snapshot.layer ? 0 : ::lchown(files.c_str(), below.st_uid, below.st_gid);
  created = created ? save(added) : created;
  if (!created) {
    remove_folder(folder);
    return std::unexpected(created.error());
  }
  return &(snapshots_[snapshot.name] = added);
}

Result<> Snapshotter::save(const StoredSnapshot& stored) const {
  return replace_file(folder_of(stored.number) + kRecordName, encode_snapshot(stored.snapshot));
}

/// Does nothing if the layer is mounted. After a reboot or a `feedline stop`, it has to be mounted again.
Result<> Snapshotter::mount_layer(const StoredSnapshot& stored) {
  const std::optional<image::LocalLayer>& layer = stored.snapshot.layer;
  if (!layer || has_layer_mounted(files_of(stored))) {
    return {};
  }
  const auto mount = [&](const volume::OpenVersion& opened) {
    return erofs::mount(opened.kernel_files(), files_of(stored), {.from_files = from_files_});
  };
  const Result<> mounted = images_.open(*layer, never_cancel).and_then(mount);
  return mounted ? mounted
                 : fail(ErrorKind::failed, "cannot mount the preloaded layer {}: {}", layer->chain_id,
                        mounted.error().message);
}

Result<Snapshotter::MountSpec> Snapshotter::mount_of(const StoredSnapshot& top) {
  std::vector<std::string> lower;
  for (const StoredSnapshot* below = &top; !below->snapshot.parent.empty();) {
    below = FL_TRY(find_stored(below->snapshot.parent));
    FL_TRY(mount_layer(*below));
    lower.push_back(files_of(*below));
  }
  const bool is_active = top.snapshot.kind == SnapshotKind::active;
  if (lower.size() < (is_active ? 1 : 2)) {
    return MountSpec{.type = "bind",
                     .source = lower.empty() ? files_of(top) : lower.front(),
                     .options = {is_active ? "rw" : "ro", "rbind"}};
  }
  // With overlayfs's index, the kernel would refuse a second mount of the same folders, which containerd
  // makes.
  MountSpec mount{.type = "overlay", .source = "overlay", .options = {"index=off"}};
  if (is_active) {
    mount.options.push_back("workdir=" + folder_of(top.number) + "/work");
    mount.options.push_back("upperdir=" + files_of(top));
  }
  mount.options.push_back("lowerdir=" +
                          (lower | std::views::join_with(':') | std::ranges::to<std::string>()));
  return mount;
}

}  // namespace feedline::snapshotter
