// Updates a mount's sub-mounts to match the named sources. The inode table records which sub-mounts the
// kernel still knows, so a new worker also resumes those that were replaced.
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

  /// Opens the sub-mounts that an earlier worker had.
  void recover(const SourceOpener& open);

  /// Makes exactly these names visible. A source that can't be opened is left out, and its error is returned.
  /// Otherwise returns the time by which the kernel will have forgotten the old state, provided that
  /// `flush_notifications` has returned too.
  Result<Instant> update(std::span<const SourceName> names, const SourceOpener& open);
  void flush_notifications(const Cancel& cancel) { notifier_.flush(cancel); }

  /// Removes and returns the sub-mounts that have lost their names, and in which nothing is in use.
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
