#include "frontends/fuse/source_file_system.h"

#include <climits>
#include <ranges>

#include "base/log.h"
#include "frontends/fuse/hint_requests.h"
#include "frontends/fuse/kernel/kernel_messages.h"
#include "frontends/fuse/router.h"
#include "metadata/folder_attributes.h"

namespace feedline::fuse {
namespace {

/// A reader that gets ESTALE and opens the file again should find the new version. So the reply waits until
/// the name has expired, but no longer than this.
constexpr Duration kExpiryTimeout = 100ms;

/// Buckets store no modes. With this mode, programs in a bucket can be run.
constexpr mode_t kReadOnlyFileMode = 0755;

/// Checking a folder's files takes a listing, which is mostly a wait for the source.
constexpr std::size_t kFoldersCheckedAtOnce = 32;

}  // namespace

SourceFileSystem::SourceFileSystem(Router& router, const MountContext& context, View& view, InodeId root,
                                   writing::Workspace* workspace)
    : FileSystem(router, context, workspace != nullptr ? kRegularFileMode : kReadOnlyFileMode),
      view_(view),
      root_(root),
      passthrough_(view, context.disk_cache, inodes_, root) {
  if (router.features().shared_locks) {
    locks_.emplace(*context.cluster, view, workspace, writing::mount_id_of(context.inodes, root),
                   std::bind_front(&SourceFileSystem::on_replaced, this));
  }
}

void SourceFileSystem::add_operations(fuse_lowlevel_ops& all) {
  using Self = SourceFileSystem;
  all.ioctl = [](fuse_req_t request, InodeId id, unsigned command, auto... arguments) {
    if (command == kHintIoctl) {
      dispatch<&Self::announce, Self>(request, id, arguments...);
    } else {
      fuse_reply_err(request, ENOTTY);
    }
  };
}

bool SourceFileSystem::uses_passthrough() const {
  return router_.features().passthrough && passthrough_.works();
}

void SourceFileSystem::forget(fuse_req_t request, InodeId id, std::uint64_t count) {
  if (const std::optional<OpenState> opens = inodes_.forget(id, count)) {
    passthrough_.forget(request, id, *opens);
  }
}

Result<> SourceFileSystem::read_link(const InodeRequest& request) {
  const std::vector<Slice> slices = FL_TRY(read_slices(request, 0, PATH_MAX));
  std::string target;
  for (const Slice& slice : slices) {
    target += slice.bytes;
  }
  fuse_reply_readlink(request, target.c_str());
  return {};
}

Result<> SourceFileSystem::read(const InodeRequest& request, std::size_t size, off_t offset,
                                fuse_file_info* /*file*/) {
  reply_bytes(request, FL_TRY(read_slices(request, offset, size)));
  return {};
}

Result<> SourceFileSystem::announce(const InodeRequest& request, void* /*address*/, fuse_file_info* /*file*/,
                                    unsigned /*flags*/, const void* input, std::size_t input_bytes,
                                    std::size_t /*output_bytes*/) {
  const Result<std::string> reply =
      answer_hint_request(view_, request.inode.prefix(), {static_cast<const char*>(input), input_bytes});
  if (!reply) {
    return reply_status(request, failed_as(reply, ErrorKind::too_large) ? EBUSY : EINVAL);
  }
  fuse_reply_ioctl(request, 0, reply->data(), reply->size());
  return {};
}

Result<> SourceFileSystem::close(const InodeRequest& request, fuse_file_info* file) {
  release(request, *file);
  if (locks_) {
    locks_->on_release(request.id, file->fh, cancel_for(request));
  }
  return reply_status(request, 0);
}

Result<> SourceFileSystem::flush(const InodeRequest& request, fuse_file_info* file) {
  const Result<> committed = commit(request, *file);
  if (locks_) {
    locks_->on_close(request.id, file->lock_owner, cancel_for(request));
  }
  return reply_status(request, committed, EFBIG);
}

void SourceFileSystem::expire_path(std::string_view path, const Cancel& cancel) {
  if (!path.starts_with(view_.root())) {
    return;
  }
  InodeId parent = root_;
  for (const std::string_view name : split(trim(path.substr(view_.root().size()), "/"), '/')) {
    if (parent != 0 && !name.empty()) {
      const InodeId child = inodes_.child(parent, name);
      // An older kernel caches no missing name.
      if (child != 0 || router_.features().expire_only) {
        expire_name(parent, name, cancel);
      }
      parent = child;
    }
  }
  notifier_.flush(cancel);
}

void SourceFileSystem::expire_name(InodeId parent, std::string_view name, const Cancel& cancel) {
  if (router_.features().expire_only) {
    notifier_.send(expire_name_notification(router_.for_kernel(parent), name), cancel);
    return;
  }
  const InodeId id = inodes_.child(parent, name);
  const std::optional<Inode> inode = id != 0 ? inodes_.find(id) : std::nullopt;
  if (inode && inode->entry.kind == EntryKind::folder) {
    expire_folder(id, cancel);
  } else {
    drop_name(parent, name, cancel);
  }
}

void SourceFileSystem::expire_names(const std::string& path, const Cancel& cancel) {
  const Instant negative_entries_expire = router_.negative_entries_expire();
  // When a view moves to another commit of its branch, any name may change.
  const bool expires_all = view_.checkout() != nullptr;
  std::map<InodeId, std::vector<InodeId>> files_by_folder;
  for_each_on_path(expires_all ? "" : path, [&](InodeId id, const Inode& inode) {
    if (router_.features().expire_only) {
      expire_name(inode.parent, inode.entry.name, cancel);
    } else if (inode.entry.kind == EntryKind::folder) {
      expire_folder(id, cancel);
    } else {
      files_by_folder[inode.parent].push_back(id);
    }
  });
  const auto folders =
      files_by_folder | std::views::values | std::views::as_rvalue | std::ranges::to<std::vector>();
  std::ignore = parallel_for(folders.size(), kFoldersCheckedAtOnce, [&](std::size_t index) -> Result<> {
    for (const InodeId id : folders[index]) {
      FL_TRY(cancel() ? cancelled() : Result<>());
      drop_if_changed(id, cancel);
    }
    return {};
  });
  notifier_.flush(cancel);
  std::ignore = sleep_for(negative_entries_expire - SteadyClock::now(), cancel);
}

Result<bool> SourceFileSystem::is_still_named(InodeId id, const Inode& inode, const Cancel& cancel) {
  const std::optional<Inode> parent = inodes_.find(inode.parent);
  if (!parent) {
    return false;
  }
  const LookupResult lookup = FL_TRY(find(inode.parent, *parent, inode.entry.name, cancel));
  if (lookup.id != 0) {
    inodes_.forget(lookup.id, 1);  // The kernel doesn't learn of this lookup.
  }
  return lookup.id == id;
}

void SourceFileSystem::expire_folder(InodeId id, const Cancel& cancel) {
  {
    const MutexLock lock(expired_mutex_);
    expired_folders_.insert(id);
    // The kernel may forget a folder without ever asking about it.
    if (expired_folders_.size() > 2 * expired_after_pruning_) {
      std::erase_if(expired_folders_, [&](InodeId folder) { return !inodes_.find(folder); });
      expired_after_pruning_ = expired_folders_.size();
    }
  }
  notifier_.send(expire_attributes_notification(id), cancel);
}

Result<bool> SourceFileSystem::is_outdated(const InodeRequest& request) {
  if (router_.features().expire_only || !request.inode.is_linked) {
    return false;
  }
  if (const MutexLock lock(expired_mutex_); expired_folders_.erase(request.id) == 0) {
    return false;
  }
  const Result<bool> is_named = is_still_named(request.id, request.inode, cancel_for(request));
  if (!is_named) {
    const MutexLock lock(expired_mutex_);
    expired_folders_.insert(request.id);
    return std::unexpected(is_named.error());
  }
  if (!*is_named) {
    drop_name(request.inode.parent, request.inode.entry.name, dont_wait);
  }
  return !*is_named;
}

void SourceFileSystem::drop_if_changed(InodeId id, const Cancel& cancel) {
  const std::optional<Inode> inode = inodes_.find(id);
  if (!inode || !inode->is_linked) {
    return;
  }
  // In an outage the last listing is served, which says nothing about a change.
  const bool is_same =
      !view_.in_outage() && is_still_named(id, *inode, cancel).value_or(false) && !view_.in_outage();
  if (is_same) {
    notifier_.send(expire_attributes_notification(id), cancel);
  } else {
    expire_name(inode->parent, inode->entry.name, cancel);
  }
}

void SourceFileSystem::drop_name(InodeId parent, std::string_view name, const Cancel& cancel) {
  notifier_.send(drop_name_notification(router_.for_kernel(parent), name), cancel);
}

void SourceFileSystem::drop_pages(const std::string& path, const Cancel& cancel) {
  for_each_on_path(path, [&](InodeId id, const Inode& inode) {
    if (inode.entry.kind == EntryKind::file && is_within(object_of(inode).key, path)) {
      notifier_.send(drop_pages_notification(id), cancel);
    }
  });
  notifier_.flush(cancel);
}

void SourceFileSystem::reply_error(fuse_req_t request, const Inode& inode, const Error& error) {
  if (!std::ranges::contains(std::array{ErrorKind::cancelled, ErrorKind::exists, ErrorKind::not_empty},
                             error.kind)) {
    log::warning("cannot use {}: {}", printable(key_of(inode)), error.message);
  }
  if (error.kind == ErrorKind::stale && inode.parent != 0) {
    const Cancel timeout = cancel_after(kExpiryTimeout);
    expire_name(inode.parent, inode.entry.name, timeout);
    notifier_.flush(timeout);
  }
  FileSystem::reply_error(request, inode, error);
}

void SourceFileSystem::for_each_on_path(std::string_view path, const InodeTable::Visitor& visit) {
  if (path.starts_with(view_.root())) {
    inodes_.for_each_on_path(root_, path.substr(view_.root().size()), visit);
  } else if (is_within(view_.root(), path)) {
    inodes_.for_each_on_path(root_, "", visit);
  }
}

Object SourceFileSystem::object_of(const Inode& inode) const {
  return object_for(view_.origin(), view_.root() + inode.folder, inode.entry);
}

}  // namespace feedline::fuse
