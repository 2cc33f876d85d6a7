#include "frontends/fuse/file_system.h"

#include <climits>

#include "frontends/fuse/router.h"
#include "frontends/fuse/source_file_system.h"
#include "metadata/folder_attributes.h"

namespace feedline::fuse {

FileSystem::FileSystem(Router& router, const MountContext& context, mode_t file_mode)
    : router_(router),
      inodes_(context.inodes),
      notifier_(context.notifier),
      disk_cache_(context.disk_cache),
      file_mode_(file_mode) {}

fuse_lowlevel_ops FileSystem::operations() {
  // An operation that is not set gets ENOSYS once, after which the kernel does without it or does it by
  // itself.
  fuse_lowlevel_ops all{};
  all.lookup = &dispatch<&FileSystem::look_up>;
  all.getattr = &dispatch<&FileSystem::get_attributes>;
  // Without a handler for opendir, the kernel would cache listings for ever.
  all.opendir = &dispatch<&FileSystem::open_folder>;
  all.readdirplus = &dispatch<&FileSystem::read_folder>;
  all.open = &dispatch<&FileSystem::open>;
  all.read = &dispatch<&FileSystem::read>;
  all.readlink = &dispatch<&FileSystem::read_link>;
  all.release = &dispatch<&FileSystem::close>;
  all.statfs = &dispatch<&FileSystem::statfs>;
  all.forget = [](fuse_req_t request, InodeId id, std::uint64_t count) {
    forget_inode(request, id, count);
    fuse_reply_none(request);
  };
  all.forget_multi = [](fuse_req_t request, std::size_t count, fuse_forget_data* inodes) {
    for (const fuse_forget_data& inode : std::span(inodes, count)) {
      forget_inode(request, inode.ino, inode.nlookup);
    }
    fuse_reply_none(request);
  };
  SourceFileSystem::add_operations(all);
  return all;
}

void FileSystem::forget_inode(fuse_req_t request, InodeId id, std::uint64_t count) {
  // An inode whose folder was forgotten first has no route. The top folder's file system can still count it.
  Router& router = *static_cast<Router*>(fuse_req_userdata(request));
  if (const auto route = router.route(id).or_else([&] { return router.route(kRootInode); })) {
    route->file_system->forget(request, id, count);
  }
}

Result<> FileSystem::look_up(const InodeRequest& request, const char* name) {
  if (std::string_view(name).size() > NAME_MAX) {
    return reply_status(request, ENAMETOOLONG);
  }
  const LookupResult lookup = FL_TRY(find(request.id, request.inode, name, cancel_for(request)));
  fuse_entry_param reply{};
  if (lookup.id != 0) {
    reply = entry_reply_for(lookup);
  } else if (router_.features().expire_only) {
    // An older kernel must not cache a missing name. The notification that ends the negative entry could
    // arrive after a folder has taken the name, and would drop that folder.
    reply.entry_timeout = to_seconds(std::min(lookup.valid_for, Router::kMaxNegativeEntryTtl));
    router_.record_negative_entry();
  }
  fuse_reply_entry(request, &reply);
  return {};
}

void FileSystem::forget(fuse_req_t /*request*/, InodeId id, std::uint64_t count) {
  inodes_.forget(id, count);
}

Result<> FileSystem::get_attributes(const InodeRequest& request, fuse_file_info* /*file*/) {
  if (FL_TRY(is_outdated(request))) {
    return reply_status(request, ESTALE);
  }
  // `is_outdated` may have updated a folder's mode or time.
  const bool is_folder = request.inode.entry.kind == EntryKind::folder;
  const struct stat attributes = current_attributes(
      request.id, is_folder ? inodes_.find(request.id).value_or(request.inode) : request.inode);
  fuse_reply_attr(request, &attributes, to_seconds(kForever));
  return {};
}

Result<> FileSystem::open_folder(const InodeRequest& request, fuse_file_info* file) {
  if (FL_TRY(is_outdated(request))) {
    return reply_status(request, ESTALE);
  }
  fuse_reply_open(request, file);
  return {};
}

Result<> FileSystem::read_folder(const InodeRequest& request, std::size_t size, off_t offset,
                                 fuse_file_info* /*file*/) {
  std::string buffer;  // It grows, so that it is small while the request waits for a listing.
  const auto size_of = [&](const char* name) {
    return fuse_add_direntry_plus(request, nullptr, 0, name, nullptr, 0);
  };
  const auto add = [&](const char* name, const fuse_entry_param& entry, std::uint64_t position) {
    const std::size_t used = buffer.size();
    buffer.resize(used + size_of(name));
    fuse_add_direntry_plus(request, &buffer[used], buffer.size() - used, name, &entry,
                           static_cast<off_t>(position));
  };
  if (offset < 1) {
    add(".", {.attr = {.st_ino = router_.for_kernel(request.id), .st_mode = S_IFDIR}}, 1);
  }
  if (offset < 2) {
    const InodeId parent = std::max(request.inode.parent, kRootInode);
    add("..", {.attr = {.st_ino = router_.for_kernel(parent), .st_mode = S_IFDIR}}, 2);
  }
  const auto has_room = [&](const std::string& name) {
    return buffer.size() + size_of(name.c_str()) <= size;
  };
  const auto add_entry = [&](const LookupResult& lookup, std::uint64_t position) {
    add(lookup.entry.name.c_str(), entry_reply_for(lookup), position);
  };
  FL_TRY(list(request, offset, {.has_room = has_room, .add = add_entry}));
  fuse_reply_buf(request, buffer.data(), buffer.size());
  return {};
}

Result<> FileSystem::open(const InodeRequest& request, fuse_file_info* /*file*/) {
  return reply_status(request, EISDIR);
}

Result<> FileSystem::read(const InodeRequest& request, std::size_t /*size*/, off_t /*offset*/,
                          fuse_file_info* /*file*/) {
  return reply_status(request, EISDIR);
}

Result<> FileSystem::read_link(const InodeRequest& request) {
  return reply_status(request, EINVAL);
}

Result<> FileSystem::close(const InodeRequest& request, fuse_file_info* /*file*/) {
  return reply_status(request, 0);
}

Result<> FileSystem::statfs(const InodeRequest& request) {
  constexpr std::uint64_t kBlockBytes = 4 * kKiB;
  const auto [total_bytes, free_bytes] = space();
  const std::uint64_t free = free_bytes / kBlockBytes;
  const struct statvfs reply{.f_bsize = kBlockBytes,
                             .f_frsize = kBlockBytes,
                             .f_blocks = total_bytes / kBlockBytes,
                             .f_bfree = free,
                             .f_bavail = free,
                             .f_namemax = NAME_MAX};
  fuse_reply_statfs(request, &reply);
  return {};
}

struct stat FileSystem::current_attributes(InodeId id, const Inode& inode) {
  return attributes_of(id, inode.entry);
}

FileSystem::Space FileSystem::space() {
  const DiskCache::Totals totals = disk_cache_.totals();
  return {.total_bytes = totals.capacity,
          .free_bytes = totals.capacity - std::min(totals.used, totals.capacity)};
}

void FileSystem::reply_error(fuse_req_t request, const Inode& /*inode*/, const Error& error) {
  fuse_reply_err(request, errno_of(error.kind));
}

struct stat FileSystem::attributes_of(InodeId id, const ListingEntry& entry) const {
  const bool is_folder = entry.kind == EntryKind::folder;
  const mode_t default_mode = is_folder ? kDefaultFolderMode : file_mode_;
  const mode_t permissions = (entry.mode & kModeGiven) != 0 ? entry.mode & kPermissionBits : default_mode;
  const bool has_no_time = is_folder && entry.modified == WallTime() && (entry.mode & kTimeGiven) == 0;
  const mode_t mode =
      entry.kind == EntryKind::link ? S_IFLNK | ACCESSPERMS : (is_folder ? S_IFDIR : S_IFREG) | permissions;
  // For a folder, a link count of 1 means that its subfolders are not counted.
  struct stat attributes = make_stat(router_.for_kernel(id), mode, 1, entry.size,
                                     as_timespec(has_no_time ? inodes_.created() : entry.modified));
  if (entry.changed != WallTime()) {
    attributes.st_ctim = as_timespec(entry.changed);
  }
  if (router_.features().has_owners) {
    attributes.st_uid = entry.owner.user == Owner::kUnset ? attributes.st_uid : entry.owner.user;
    attributes.st_gid = entry.owner.group == Owner::kUnset ? attributes.st_gid : entry.owner.group;
  } else if (!is_folder && entry.owner != Owner()) {
    attributes.st_mode &= ~(S_ISUID | S_ISGID);  // A copy would run with the rights of the daemon's user.
  }
  return attributes;
}

fuse_entry_param FileSystem::entry_reply_for(const LookupResult& lookup) const {
  // An inode changes only through the kernel's own requests, so only the name that leads to it expires.
  return {.ino = lookup.id,
          .attr = attributes_of(lookup.id, lookup.entry),
          .attr_timeout = to_seconds(kForever),
          .entry_timeout = unlinked_ ? 0 : to_seconds(std::max(lookup.valid_for - kKernelTick, Duration(0)))};
}

}  // namespace feedline::fuse
