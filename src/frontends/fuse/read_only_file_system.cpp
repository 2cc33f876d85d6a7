#include "frontends/fuse/read_only_file_system.h"

#include <fcntl.h>

#include <climits>

#include "frontends/fuse/kernel/kernel_messages.h"
#include "frontends/fuse/router.h"
#include "view/branch_checkout.h"

namespace feedline::fuse {
namespace {

/// The low byte of a file handle. Handles outlive a worker, so the values must not change.
enum class HandleMode : std::uint8_t {
  uncounted,  // The inode table doesn't count this open.
  cached,
  passthrough,
  awaits_passthrough,      // Like `cached`, with that flag of PageCachePolicy.
  drop_pages_after_close,  // Like `cached`, with that flag of PageCachePolicy.
};

HandleMode mode_of(const fuse_file_info& file) {
  return static_cast<HandleMode>(file.fh & UCHAR_MAX);
}

}  // namespace

ReadOnlyFileSystem::ReadOnlyFileSystem(Router& router, const MountContext& context, View& view, InodeId root)
    : SourceFileSystem(router, context, view, root, nullptr) {
  if (BranchCheckout* checkout = view_.checkout()) {
    const std::string name = format_text("mount {} {}", inodes_.created().time_since_epoch().count(), root);
    checkout->follow(
        name, router.features().skip_opens ? std::function<bool()>() : [this] { return has_open_files(); });
  }
}

ReadOnlyFileSystem::~ReadOnlyFileSystem() {
  if (BranchCheckout* checkout = view_.checkout()) {
    checkout->stop_following();
  }
}

bool ReadOnlyFileSystem::has_open_files() {
  bool has_any = false;
  inodes_.for_each_open([&](InodeId, const Inode& inode) {
    has_any = has_any || (inode.root == root_ && inode.opens.cached + inode.opens.passthrough > 0);
  });
  return has_any;
}

Result<LookupResult> ReadOnlyFileSystem::find(InodeId parent, const Inode& inode, const std::string& name,
                                              const Cancel& cancel) {
  const std::string prefix = view_.root() + inode.prefix();
  view_.record_lookup(prefix, name);
  Catalog::ResolvedName found = FL_TRY(view_.catalog().look_up(prefix, name, cancel));
  if (!found.entry) {
    return LookupResult{.valid_for = found.valid_for};
  }
  const InodeId id = FL_TRY(inodes_.add_lookup(parent, *found.entry));
  return LookupResult{.id = id, .entry = *std::move(found.entry), .valid_for = found.valid_for};
}

Result<> ReadOnlyFileSystem::list(const InodeRequest& request, std::uint64_t after, const FolderSink& sink) {
  const std::string prefix = view_.root() + request.inode.prefix();
  const Cancel cancel = cancel_for(request);
  const TimedListing listed = FL_TRY(view_.list_after(prefix, after, cancel));
  LookupResult lookup{.valid_for = view_.catalog().valid_for(listed.time)};
  const auto add = [&](ListingEntry& entry, std::uint64_t position) -> Result<bool> {
    if (!sink.has_room(entry.name)) {
      return false;
    }
    lookup.id = FL_TRY(inodes_.add_lookup(request.id, entry));
    lookup.entry = std::move(entry);
    sink.add(lookup, position);
    return true;
  };
  return view_.catalog().for_each(prefix, listed, after, add, cancel);
}

Result<std::vector<Slice>> ReadOnlyFileSystem::read_slices(const InodeRequest& request, std::uint64_t offset,
                                                           std::uint64_t size) {
  return view_.read_slices(object_of(request.inode), offset, size, cancel_for(request));
}

Result<> ReadOnlyFileSystem::open(const InodeRequest& request, fuse_file_info* file) {
  if (router_.features().skip_opens) {
    return reply_status(request, ENOSYS);
  }
  // A writable mount may hold read-only sources.
  if ((file->flags & O_ACCMODE) != O_RDONLY || (file->flags & O_TRUNC) != 0) {
    return reply_status(request, EROFS);
  }
  BranchCheckout* checkout = view_.checkout();
  if (checkout != nullptr) {
    FL_TRY(checkout->update(cancel_for(request)));
    checkout->record_read();
    // The kernel may have cached the name at an earlier commit. At ESTALE it looks the name up again.
    if (!FL_TRY(is_still_named(request.id, request.inode, cancel_for(request)))) {
      return reply_status(request, ESTALE);
    }
  }
  HandleMode mode = HandleMode::uncounted;
  if (router_.features().passthrough && request.inode.entry.size > kChunkBytes) {
    const Object object = object_of(request.inode);
    const DataFolder::SharedFd backing =
        FL_TRY(passthrough_.find_backing_file(request.id, object, cancel_for(request)));
    const Passthrough::OpenResult opened = FL_TRY(passthrough_.open(request, request.id, backing));
    file->backing_id = opened.backing_id;
    mode = HandleMode::passthrough;
    if (opened.backing_id == 0) {
      const PageCachePolicy policy =
          view_.page_cache_policy(object, opened.is_only_open, passthrough_.works());
      file->direct_io = policy.direct_io ? 1 : 0;
      mode = policy.awaits_passthrough       ? HandleMode::awaits_passthrough
             : policy.drop_pages_after_close ? HandleMode::drop_pages_after_close
                                             : HandleMode::cached;
    }
  } else if (checkout != nullptr) {
    inodes_.count_open(request.id, 1);
    mode = HandleMode::cached;
  }
  // The upper bits make the handle unique, which locks need.
  file->fh = (request.kernel.number() << CHAR_BIT) | std::to_underlying(mode);
  file->keep_cache = mode == HandleMode::passthrough ? 0 : 1;
  file->noflush = locks_ ? 0 : 1;
  fuse_reply_open(request, file);
  return {};
}

Result<> ReadOnlyFileSystem::read(const InodeRequest& request, std::size_t size, off_t offset,
                                  fuse_file_info* file) {
  const Object object = object_of(request.inode);
  const std::uint64_t count =
      reply_bytes(request, FL_TRY(view_.read_slices(object, offset, size, cancel_for(request))));
  if (mode_of(*file) != HandleMode::awaits_passthrough) {
    view_.on_served(object, offset, count);
  }
  return {};
}

void ReadOnlyFileSystem::release(const InodeRequest& request, const fuse_file_info& file) {
  if (BranchCheckout* checkout = view_.checkout()) {
    checkout->record_read();
  }
  // The previous worker may have counted a resent release. An open count that is too high does no harm, but
  // one that is too low does.
  const HandleMode mode = mode_of(file);
  if (mode != HandleMode::uncounted && !request.kernel.is_resent()) {
    passthrough_.release(request, request.id, mode == HandleMode::passthrough);
  }
  if (mode == HandleMode::drop_pages_after_close && inodes_.count_open(request.id, 0) == 0) {
    notifier_.send(drop_pages_notification(request.id), dont_wait);
  }
}

}  // namespace feedline::fuse
