#include "app/supervisor/erofs_mounts.h"

#include "control/control_channel.h"
#include "control/mount_variables.h"
#include "frontends/erofs/erofs_mount.h"
#include "os/mount_table.h"

namespace feedline {

ErofsMounts::ErofsMounts(std::string file, bool from_files)
    : file_(std::move(file)), from_files_(from_files) {
  mounts_ = expect<MountList>(read_file(file_, kGiB).and_then(decode_message)).value_or({}).mounts;
  bool has_changed = false;  // Earlier releases stored the command's whole environment.
  for (Mount& mount : mounts_) {
    has_changed |= drop_unneeded_variables(mount);
  }
  if (has_changed) {
    std::ignore = save();
  }
}

/// The record is saved before mounting, since a record without a mount does no harm.
Result<> ErofsMounts::add(const Mount& mount) {
  const MutexLock lock(mutex_);
  std::erase_if(mounts_, [&](const Mount& old) { return old.folder == mount.folder; });
  mounts_.push_back(mount);
  Result<> mounted = save().and_then([&] {
    return erofs::mount(mount.volume.value_or({}).files, mount.folder,
                        {.from_files = from_files_, .large_readahead = true});
  });
  if (!mounted) {
    mounts_.pop_back();
  }
  return mounted;
}

std::vector<Mount> ErofsMounts::all() {
  const MutexLock lock(mutex_);
  const std::vector<MountEntry> table = mounts_.empty() ? std::vector<MountEntry>() : mount_table();
  const auto is_gone = [&](const Mount& mount) {
    return std::ranges::none_of(table, [&](const MountEntry& entry) {
      return entry.folder == mount.folder && entry.type == erofs::kFileSystemType;
    });
  };
  if (std::erase_if(mounts_, is_gone) > 0) {
    std::ignore = save();
  }
  return mounts_;
}

/// The file is not synced, since no mount survives a power cut either.
Result<> ErofsMounts::save() {
  return replace_file(file_, encode_message(MountList{mounts_}), Durability::process_crash);
}

}  // namespace feedline
