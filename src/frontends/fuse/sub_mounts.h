// Keeps a mount's branches in step with the named sources. Which of them the kernel still knows is in the
// inode table, so a new worker takes up the replaced ones too.
#pragma once

#include "frontends/fuse/router.h"

namespace feedline::fuse {

/// One thread at a time may use it.
class SubMounts {
 public:
  struct SourceName {
    std::string name;
    std::string id;
  };

  using SourceOpener = std::function<Result<MountedSource>(const std::string& id, InodeId root)>;

  SubMounts(Router& router, InodeTable& inodes, KernelNotifier& notifier)
      : router_(router), inodes_(inodes), notifier_(notifier) {}

  /// Opens the branches that an earlier worker had.
  void recover(const SourceOpener& open);

  /// Makes exactly these names show. One that can't be opened is left out, and is the error. Returns when the
  /// kernel will have forgotten the old state, once `settle` has returned too.
  Result<Instant> update(std::span<const SourceName> names, const SourceOpener& open);
  void flush_notifications(const Cancel& cancel) { notifier_.flush(cancel); }

  /// Removes and returns the branches that have lost their names, and in which nothing is in use.
  Router::SubMountList prune();

 private:
  Result<InodeId> find_or_add(const SourceName& name, const SourceOpener& open);
  void remove(InodeId root);
  void drop_kernel_names(const std::string& name, InodeId old_root);

  Router& router_;
  InodeTable& inodes_;
  KernelNotifier& notifier_;
};

}  // namespace feedline::fuse
