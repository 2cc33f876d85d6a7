#include "frontends/fuse/scratch_file_system.h"

#include <fcntl.h>

#include <climits>

#include "base/log.h"
#include "frontends/fuse/router.h"
#include "metadata/folder_attributes.h"

namespace feedline::fuse {
namespace {

std::uint16_t scratch_mode(mode_t mode) {
  return kModeGiven | (mode & ACCESSPERMS);
}

/// An earlier worker may have removed the name, and died before its reply. Otherwise the kernel has just
/// found the name, so it is one that the tree doesn't hold.
Result<> reply_to_removal(const InodeRequest& request, const Result<>& removed) {
  if (failed_as(removed, ErrorKind::not_found)) {
    return reply_status(request, request.kernel.is_resent() ? 0 : EROFS);
  }
  return removed.and_then([&] { return reply_status(request, 0); });
}

}  // namespace

ScratchFileSystem::ScratchFileSystem(Router& router, const MountContext& context, Cache& cache, InodeId root)
    : FileSystem(router, context, kRegularFileMode), tree_(cache, context.inodes, root) {}

void ScratchFileSystem::add_operations(fuse_lowlevel_ops& all) {
  using Self = ScratchFileSystem;
  all.create = &dispatch<&Self::create, Self>;
  all.mkdir = &dispatch<&Self::make_folder, Self>;
  all.symlink = [](fuse_req_t request, const char* target, InodeId parent, const char* name) {
    dispatch<&Self::make_link, Self>(request, parent, name, target);
  };
  all.unlink = &dispatch<&Self::remove, Self>;
  all.rmdir = &dispatch<&Self::remove, Self>;
  all.rename = &dispatch<&Self::rename, Self>;
  all.setattr = &dispatch<&Self::set_attributes, Self>;
  all.write = &dispatch<&Self::write, Self>;
}

void ScratchFileSystem::reply_error(fuse_req_t request, const Inode& inode, const Error& error) {
  if (!std::ranges::contains(std::array{ErrorKind::cancelled, ErrorKind::exists, ErrorKind::not_empty},
                             error.kind)) {
    log::warning("cannot use {}: {}", printable(inode.folder + inode.entry.name), error.message);
  }
  FileSystem::reply_error(request, inode, error);
}

struct stat ScratchFileSystem::current_attributes(InodeId id, const Inode& inode) {
  return attributes_of(id, tree_.describe(id, inode.entry));
}

void ScratchFileSystem::forget(fuse_req_t /*request*/, InodeId id, std::uint64_t count) {
  tree_.forget(id, count);
}

Result<> ScratchFileSystem::open(const InodeRequest& request, fuse_file_info* file) {
  if ((file->flags & O_TRUNC) != 0) {
    FL_TRY(tree_.resize(request.id, 0));
  } else if ((file->flags & O_ACCMODE) != O_RDONLY) {
    FL_TRY(tree_.adopt(request.id));
  }
  fuse_reply_open(request, file);
  return {};
}

Result<> ScratchFileSystem::read(const InodeRequest& request, std::size_t size, off_t offset,
                                 fuse_file_info* /*file*/) {
  const std::string bytes = FL_TRY(tree_.read(request.id, offset, size));
  fuse_reply_buf(request, bytes.data(), bytes.size());
  return {};
}

Result<> ScratchFileSystem::read_link(const InodeRequest& request) {
  fuse_reply_readlink(request, FL_TRY(tree_.read(request.id, 0, PATH_MAX)).c_str());
  return {};
}

Result<> ScratchFileSystem::create(const InodeRequest& request, const char* name, mode_t mode,
                                   fuse_file_info* file) {
  const fuse_entry_param entry =
      entry_reply_for(FL_TRY(tree_.make(request.id, {.name = name, .mode = scratch_mode(mode)})));
  fuse_reply_create(request, &entry, file);
  return {};
}

Result<> ScratchFileSystem::make_folder(const InodeRequest& request, const char* name, mode_t mode) {
  return reply_entry(
      request,
      FL_TRY(tree_.make(request.id, {.name = name, .kind = EntryKind::folder, .mode = scratch_mode(mode)})));
}

Result<> ScratchFileSystem::make_link(const InodeRequest& request, const char* name, const char* target) {
  return reply_entry(request,
                     FL_TRY(tree_.make(request.id, {.name = name, .kind = EntryKind::link}, target)));
}

Result<> ScratchFileSystem::remove(const InodeRequest& request, const char* name) {
  return reply_to_removal(request, tree_.remove(request.id, name));
}

Result<> ScratchFileSystem::rename(const InodeRequest& request, const char* name, InodeId new_parent,
                                   const char* new_name, unsigned flags) {
  // The kernel itself checks RENAME_NOREPLACE.
  if ((flags & ~RENAME_NOREPLACE) != 0) {
    return reply_status(request, EINVAL);
  }
  const std::optional<Router::Route> target = router_.route(new_parent);
  if (!target || target->file_system.get() != this) {
    return reply_status(request, EROFS);
  }
  return reply_to_removal(request, tree_.rename(request.id, name, target->id, new_name));
}

/// Every file belongs to the daemon's user, so another owner is ignored.
Result<> ScratchFileSystem::set_attributes(const InodeRequest& request, struct stat* wanted, int which,
                                           fuse_file_info* /*file*/) {
  ListingEntry entry = request.inode.entry;
  if ((which & FUSE_SET_ATTR_SIZE) != 0) {
    FL_TRY(tree_.resize(request.id, wanted->st_size));
  }
  if ((which & FUSE_SET_ATTR_MODE) != 0) {
    entry.mode = scratch_mode(wanted->st_mode);
    inodes_.set_attributes(request.id, entry);
  }
  if ((which & FUSE_SET_ATTR_MTIME) != 0) {
    const bool is_now = (which & FUSE_SET_ATTR_MTIME_NOW) != 0;
    FL_TRY(tree_.set_time(request.id, entry, is_now ? WallClock::now() : from_timespec(wanted->st_mtim)));
  }
  const struct stat attributes =
      current_attributes(request.id, inodes_.find(request.id).value_or(request.inode));
  fuse_reply_attr(request, &attributes, to_seconds(kForever));
  return {};
}

Result<> ScratchFileSystem::write(const InodeRequest& request, const char* bytes, std::size_t size,
                                  off_t offset, fuse_file_info* /*file*/) {
  FL_TRY(tree_.write(request.id, offset, {bytes, size}));
  fuse_reply_write(request, size);
  return {};
}

Result<> ScratchFileSystem::reply_entry(fuse_req_t request, const LookupResult& lookup) const {
  const fuse_entry_param entry = entry_reply_for(lookup);
  fuse_reply_entry(request, &entry);
  return {};
}

}  // namespace feedline::fuse
