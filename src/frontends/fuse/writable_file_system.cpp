#include "frontends/fuse/writable_file_system.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdio>

#include "frontends/fuse/kernel/kernel_messages.h"
#include "frontends/fuse/router.h"
#include "metadata/folder_attributes.h"

namespace feedline::fuse {
namespace {
using writing::FileOps;
using writing::RequestContext;

constexpr std::uint64_t kReaderHandle = FileOps::kReaderHandle;

/// How long a reply waits for the kernel to learn of a side effect, such as that a killed writer's file has
/// its earlier version again.
constexpr Duration kSideEffectTimeout = 1s;

/// How long an append that was moved waits for the kernel to drop what it has cached of the file.
constexpr Duration kMovedAppendTimeout = 5s;

/// With FileOps::kLogCommitAge, this is how far an open log is behind when its upload begins.
constexpr Duration kLogCheckInterval = 5s;

/// How long the commit of a log waits to learn whether its writer still has its cluster lock.
constexpr Duration kLogLockTimeout = 1s;

/// A reader with passthrough doesn't see later writes, so smaller files, which gain little, get none.
constexpr std::uint64_t kMinPassthroughBytes = 8 * kMiB;

/// What doesn't fit the cache streams to the source, which has no size. Programs that check the free space
/// before they write are told this.
constexpr std::uint64_t kReportedFreeBytes = kGiB * kMiB;

bool writes(const fuse_file_info& file) {
  return (file.flags & O_ACCMODE) != O_RDONLY;
}

/// A read-only source has nothing to commit, so the request just succeeds.
template <auto Member, class... Arguments>
void unless_read_only(fuse_req_t request, InodeId id, Arguments... arguments) {
  const std::optional<Router::Route> route = static_cast<Router*>(fuse_req_userdata(request))->route(id);
  if (route && dynamic_cast<WritableFileSystem*>(route->file_system.get()) == nullptr) {
    fuse_reply_err(request, 0);
  } else {
    dispatch<Member, WritableFileSystem>(request, id, arguments...);
  }
}

std::uint16_t permissions_of(mode_t mode) {
  return mode & kPermissionBits;
}

}  // namespace

WritableFileSystem::WritableFileSystem(Router& router, const MountContext& context, View& view, InodeId root,
                                       writing::Workspace& workspace)
    : SourceFileSystem(router, context, view, root, &workspace),
      workspace_(workspace),
      file_ops_(workspace.file_ops()),
      log_committer_(kLogCheckInterval, [this] { commit_logs(); }) {
  workspace_.watch_names([this](InodeId parent, const std::string& name) { expire_name(parent, name); });
}

void WritableFileSystem::add_operations(fuse_lowlevel_ops& all) {
  using Self = WritableFileSystem;
  all.create = &dispatch<&Self::create, Self>;
  all.mknod = &dispatch<&Self::make_node, Self>;
  all.mkdir = &dispatch<&Self::make_folder, Self>;
  all.symlink = [](fuse_req_t request, const char* target, InodeId parent, const char* name) {
    dispatch<&Self::make_link, Self>(request, parent, name, target);
  };
  all.link = [](fuse_req_t request, InodeId original, InodeId parent, const char* name) {
    dispatch<&Self::make_hard_link, Self>(request, parent, original, name);
  };
  all.unlink = &dispatch<&Self::remove, Self>;
  all.rmdir = &dispatch<&Self::remove_folder, Self>;
  all.rename = &dispatch<&Self::rename, Self>;
  all.setattr = &dispatch<&Self::set_attributes, Self>;
  all.write = &dispatch<&Self::write, Self>;
  all.fallocate = &dispatch<&Self::allocate, Self>;
  all.flush = &dispatch<&SourceFileSystem::flush, SourceFileSystem>;
  all.fsync = &unless_read_only<&Self::sync>;
  all.fsyncdir = &unless_read_only<&Self::sync>;
}

Result<LookupResult> WritableFileSystem::find(InodeId parent, const Inode& inode, const std::string& name,
                                              const Cancel& cancel) {
  if (workspace_.is_shared()) {
    FL_TRY(workspace_.recall({.path = view_.root() + inode.prefix() + name}, cancel));
  }
  view_.record_lookup(view_.root() + inode.prefix(), name);
  LookupResult lookup = FL_TRY(workspace_.tree().look_up(parent, name, cancel));
  // Another member may make the name at any moment, so the kernel must not cache a negative entry.
  lookup.valid_for = (locks_ || workspace_.is_shared()) && lookup.id == 0 ? Duration(0) : lookup.valid_for;
  return lookup;
}

Result<> WritableFileSystem::list(const InodeRequest& request, std::uint64_t after, const FolderSink& sink) {
  if (after <= ListingPage::kReservedPositions) {
    view_.record_listing(prefix_of(request));
    FL_TRY(
        workspace_.recall({.path = prefix_of(request), .scope = Recall::Scope::folder}, cancel_for(request)));
  }
  return workspace_.tree().list(request.id, after, sink, cancel_for(request));
}

Result<std::vector<Slice>> WritableFileSystem::read_slices(const InodeRequest& request, std::uint64_t offset,
                                                           std::uint64_t size) {
  return file_ops_.read_slices(request.id, offset, size, cancel_for(request));
}

struct stat WritableFileSystem::current_attributes(InodeId id, const Inode& inode) {
  const Inode now = workspace_.describe(id, inode);
  struct stat attributes = attributes_of(id, now.entry);
  attributes.st_nlink = now.is_linked ? 1 : 0;
  return attributes;
}

FileSystem::Space WritableFileSystem::space() {
  const writing::SizeLimit* size_limit = workspace_.size_limit();
  const auto [limit, used] =
      size_limit != nullptr ? size_limit->usage() : writing::SizeLimit::Usage{kReportedFreeBytes};
  return {.total_bytes = limit, .free_bytes = limit - std::min(limit, used)};
}

Result<> WritableFileSystem::open(const InodeRequest& request, fuse_file_info* file) {
  const bool truncates = (file->flags & O_TRUNC) != 0;
  // Under cluster locks, a writer that opens an outdated file is brought up to date when it takes the lock.
  FL_TRY(locks_ && writes(*file) ? Result<>() : check_is_latest(request));
  if (!truncates && !writes(*file) && FL_TRY(open_unchanged(request, file))) {
    return {};
  }
  const FileOps::OpenMode access = writes(*file) ? FileOps::OpenMode::write : FileOps::OpenMode::read;
  const RequestContext caller =
      truncates || writes(*file) ? FL_TRY(checked_context_of(request)) : context_of(request);
  const bool is_only_open =
      FL_TRY(file_ops_.open(request.id, truncates ? FileOps::OpenMode::overwrite : access, caller));
  init_handle(request, *file, truncates && is_only_open);
  if (fuse_reply_open(request, file) != 0) {
    file_ops_.release(request.id, file->fh, false);
  }
  return {};
}

Result<bool> WritableFileSystem::open_unchanged(const InodeRequest& request, fuse_file_info* file) {
  const std::optional<Object> object =
      uses_passthrough() ? file_ops_.unchanged_object(request.id) : std::nullopt;
  if (!object || object->size < kMinPassthroughBytes) {
    return false;
  }
  const DataFolder::SharedFd backing =
      FL_TRY(passthrough_.find_backing_file(request.id, *object, cancel_for(request)));
  const auto count_open = [&]() -> Result<> {
    file->backing_id = FL_TRY(passthrough_.open(request, request.id, backing)).backing_id;
    return {};
  };
  if (!FL_TRY(file_ops_.open_unchanged(request.id, *object, count_open))) {
    return false;
  }
  init_handle(request, *file, false);
  if (file->backing_id > 0) {
    file->fh |= FileOps::kPassthroughHandle;
    file->keep_cache = file->direct_io = 0;
  }
  if (fuse_reply_open(request, file) != 0) {
    release(request, *file);
  }
  return true;
}

Result<> WritableFileSystem::check_is_latest(const InodeRequest& request) {
  if (!workspace_.is_shared() || !request.inode.is_linked) {
    return {};
  }
  // After ESTALE the kernel looks the name up, which recalls it, and then opens it only once more.
  const std::string attempt = format_text("{} {}", request.kernel.thread(), key_of(request.inode));
  if (const MutexLock lock(stale_opens_mutex_); stale_opens_.find(attempt) != nullptr) {
    stale_opens_.erase(attempt);
    return {};
  }
  const Cancel cancel = cancel_for(request);
  if (!FL_TRY(workspace_.recall({.path = key_of(request.inode)}, cancel))) {
    return {};
  }
  const LookupResult lookup =
      FL_TRY(workspace_.tree().look_up(request.inode.parent, request.inode.entry.name, cancel));
  if (lookup.id != 0) {
    inodes_.forget(lookup.id, 1);  // The kernel doesn't learn of this lookup.
    if (lookup.id == request.id) {
      return {};
    }
    const MutexLock lock(stale_opens_mutex_);
    stale_opens_.put(attempt, true);
  }
  return fail(ErrorKind::stale, "it has been replaced");
}

void WritableFileSystem::commit_logs() {
  for (const InodeId log : file_ops_.logs_to_commit()) {
    const std::optional<RequestContext> opener = file_ops_.opener_of(log);
    if (opener && (!locks_ || locks_->check_still_held(opener->session, cancel_after(kLogLockTimeout)))) {
      file_ops_.commit_log(log);
    }
  }
}

Result<> WritableFileSystem::create(const InodeRequest& request, const char* name, mode_t mode,
                                    fuse_file_info* file) {
  const Result<LookupResult> lookup = create_file(request, name, mode, (file->flags & O_EXCL) != 0);
  if (failed_as(lookup, ErrorKind::exists) && (file->flags & O_EXCL) == 0) {
    // The kernel had cached the name as missing. After ESTALE it looks the name up again, and opens the file.
    return reply_status(request, ESTALE);
  }
  if (!lookup) {
    return reply_created(request, lookup);
  }
  init_handle(request, *file, true);
  file->fh = request.kernel.number();
  const fuse_entry_param entry = entry_reply_for(*lookup);
  if (fuse_reply_create(request, &entry, file) != 0) {
    file_ops_.release(lookup->id, file->fh, false);
  }
  return {};
}

Result<LookupResult> WritableFileSystem::create_file(const InodeRequest& request, const char* name,
                                                     mode_t mode, bool is_exclusive) {
  const RequestContext caller = FL_TRY(checked_context_of(request));
  const auto create = [&] {
    return workspace_.namespace_ops().create(request.id, name, permissions_of(mode), caller);
  };
  return is_exclusive ? create_exclusively(request, name, caller, create) : create();
}

Result<LookupResult> WritableFileSystem::create_exclusively(const InodeRequest& request, const char* name,
                                                            const RequestContext& caller,
                                                            const MakeName& make_name) {
  if (!locks_) {
    return make_name();
  }
  LookupResult lookup;
  FL_TRY(locks_->create_exclusively(prefix_of(request) + name, caller, [&] {
    return make_name().transform([&](LookupResult made) { lookup = std::move(made); });
  }));
  return lookup;
}

/// A handle's number is that of the request that opened it, so a resent open makes no second handle.
void WritableFileSystem::init_handle(const InodeRequest& request, fuse_file_info& file,
                                     bool starts_empty) const {
  file.fh = request.kernel.number() | (writes(file) || (file.flags & O_TRUNC) != 0 ? 0 : kReaderHandle);
  file.noflush = writes(file) || locks_ ? 0 : 1;
  file.keep_cache = 1;
  // Bytes that are only written needn't pass through the mount's page cache as well as the staging file's.
  const bool is_direct = (starts_empty && (file.flags & O_ACCMODE) == O_WRONLY) || is_shared_append(file);
  file.direct_io = is_direct && router_.features().direct_writes ? 1 : 0;
}

bool WritableFileSystem::is_shared_append(const fuse_file_info& file) const {
  return locks_ && (file.flags & O_APPEND) != 0;
}

void WritableFileSystem::release(const InodeRequest& request, const fuse_file_info& file) {
  if ((file.fh & FileOps::kPassthroughHandle) != 0) {
    // The last worker may have counted a resent release, and a count that is too high does no harm.
    return request.kernel.is_resent() ? void() : passthrough_.release(request, request.id, true);
  }
  // A release commits what no `close` has committed, such as a truncation or the pages of a mapping.
  const bool needs_check = locks_ && (file.fh & kReaderHandle) == 0;
  if (const auto opener = needs_check ? file_ops_.opener_of(request.id) : std::nullopt) {
    std::ignore = locks_->check_commit(request.id, opener->session, cancel_for(request));
  }
  file_ops_.release(request.id, file.fh, request.kernel.is_resent());
}

Result<> WritableFileSystem::make_node(const InodeRequest& request, const char* name, mode_t mode,
                                       dev_t /*device*/) {
  if (!S_ISREG(mode)) {
    return reply_status(request, EPERM);
  }
  const Result<LookupResult> lookup = create_file(request, name, mode, true);
  if (lookup) {
    file_ops_.release(lookup->id, request.kernel.number(), false);
  }
  return reply_created(request, lookup);
}

Result<> WritableFileSystem::make_folder(const InodeRequest& request, const char* name, mode_t mode) {
  const RequestContext caller = FL_TRY(checked_context_of(request));
  const auto make = [&] {
    return workspace_.namespace_ops().make_folder(request.id, name, permissions_of(mode), caller);
  };
  return reply_created(request, create_exclusively(request, name, caller, make));
}

Result<> WritableFileSystem::make_link(const InodeRequest& request, const char* name, const char* target) {
  const RequestContext caller = FL_TRY(checked_context_of(request));
  const auto make = [&] { return workspace_.namespace_ops().make_link(request.id, name, target, caller); };
  return reply_created(request, create_exclusively(request, name, caller, make));
}

Result<> WritableFileSystem::make_hard_link(const InodeRequest& request, InodeId original, const char* name) {
  if (const std::optional<Router::Route> route = router_.route(original);
      !route || route->file_system.get() != this) {
    return reply_status(request, EXDEV);
  }
  const RequestContext caller = FL_TRY(checked_context_of(request));
  // The copy has what has been written so far.
  if (const std::optional<RequestContext> opener = file_ops_.opener_of(original)) {
    FL_TRY(locks_ ? locks_->check_commit(original, opener->session, caller.cancel) : Result<>());
    FL_TRY(file_ops_.sync(original, caller));
  }
  const auto make = [&] {
    if (writing::SizeLimit* size_limit = workspace_.size_limit()) {
      const Inode copied = workspace_.describe(original, inodes_.find(original).value_or(Inode()));
      if (const Result<> fits = size_limit->grow(copied.entry.size, caller.cancel); !fits) {
        return Result<LookupResult>(std::unexpected(fits.error()));
      }
    }
    return workspace_.namespace_ops().make_hard_link(original, {request.id, name}, caller);
  };
  const Result<LookupResult> lookup = create_exclusively(request, name, caller, make);
  if (lookup) {
    // The reply names another inode, so it tells the kernel nothing of the original's ctime.
    const Cancel timeout = cancel_after(kSideEffectTimeout);
    notifier_.send(expire_attributes_notification(original), timeout);
    notifier_.flush(timeout);
  }
  return reply_created(request, lookup);
}

Result<> WritableFileSystem::reply_created(fuse_req_t request, const Result<LookupResult>& lookup) const {
  if (!lookup) {
    return reply_status(request, std::unexpected(lookup.error()), ENAMETOOLONG);
  }
  const fuse_entry_param entry = entry_reply_for(*lookup);
  fuse_reply_entry(request, &entry);
  return {};
}

Result<> WritableFileSystem::remove(const InodeRequest& request, const char* name) {
  const RequestContext caller = FL_TRY(checked_context_of(request));
  return reply_status(request, workspace_.namespace_ops().remove(request.id, name, caller), ENAMETOOLONG);
}

Result<> WritableFileSystem::remove_folder(const InodeRequest& request, const char* name) {
  const RequestContext caller = FL_TRY(checked_context_of(request));
  FL_TRY(workspace_.recall({.path = prefix_of(request) + name + '/', .scope = Recall::Scope::folder},
                           caller.cancel));
  return reply_status(request, workspace_.namespace_ops().remove_folder(request.id, name, caller), ENOTEMPTY);
}

Result<> WritableFileSystem::rename(const InodeRequest& request, const char* name, InodeId new_parent,
                                    const char* new_name, unsigned flags) {
  if ((flags & ~RENAME_NOREPLACE) != 0) {
    return reply_status(request, EINVAL);
  }
  const std::optional<Router::Route> target = router_.route(new_parent);
  if (!target || target->file_system.get() != this) {
    return reply_status(request, EXDEV);
  }
  using IfExists = writing::NamespaceOps::IfExists;
  const RequestContext caller = FL_TRY(checked_context_of(request));
  FL_TRY(workspace_.recall({.path = prefix_of(request) + name + '/', .scope = Recall::Scope::tree},
                           caller.cancel));
  const auto move = [&] {
    return workspace_.namespace_ops().rename({request.id, name}, {target->id, new_name},
                                             flags != 0 ? IfExists::fail : IfExists::replace, caller);
  };
  const std::string key = FL_TRY(workspace_.tree().prefix_of(target->id)) + new_name;
  Result<> result = locks_ && flags != 0 ? locks_->create_exclusively(key, caller, move) : move();
  if (!result) {
    // The rename may be half done. After ESTALE the kernel would retry, and report that the file is missing.
    expire_name(request.id, name);
    expire_name(target->id, new_name);
    result.error().kind = result.error().kind == ErrorKind::stale ? ErrorKind::failed : result.error().kind;
  }
  return reply_status(request, result, ENAMETOOLONG);
}

/// Where all files have one owner, a change of owner succeeds and does nothing, as `tar` and `cp -a` require.
Result<> WritableFileSystem::set_attributes(const InodeRequest& request, struct stat* wanted, int which,
                                            fuse_file_info* file) {
  writing::NamespaceOps::NewAttributes attributes{.is_now = (which & FUSE_SET_ATTR_MTIME_NOW) != 0};
  if ((which & FUSE_SET_ATTR_SIZE) != 0) {
    const Result<> resized = resize(request.id, wanted->st_size, file, FL_TRY(checked_context_of(request)));
    if (!resized) {
      return reply_status(request, resized, EFBIG);
    }
  } else if ((which & FUSE_SET_ATTR_MTIME) != 0) {
    attributes.modified = attributes.is_now ? WallClock::now() : from_timespec(wanted->st_mtim);
  }
  if ((which & FUSE_SET_ATTR_MODE) != 0) {
    attributes.permissions = permissions_of(wanted->st_mode);
  }
  const Owner owner = Owner::of(wanted->st_uid, wanted->st_gid);
  if (router_.features().has_owners) {
    attributes.user = (which & FUSE_SET_ATTR_UID) != 0 ? std::optional(owner.user) : std::nullopt;
    attributes.group = (which & FUSE_SET_ATTR_GID) != 0 ? std::optional(owner.group) : std::nullopt;
  }
  // Any other change sets the ctime, even if Feedline keeps nothing else of it.
  if ((which & FUSE_SET_ATTR_SIZE) == 0 || attributes.permissions) {
    FL_TRY(checked_context_of(request));
    FL_TRY(workspace_.namespace_ops().set_attributes(request.id, attributes));
  }
  const struct stat now = current_attributes(request.id, request.inode);
  fuse_reply_attr(request, &now, to_seconds(kForever));
  return {};
}

/// Without a descriptor, a resize is an open, a change and a close.
Result<> WritableFileSystem::resize(InodeId id, std::uint64_t size, const fuse_file_info* file,
                                    const RequestContext& caller) {
  if (file != nullptr) {
    return file_ops_.resize(id, size, caller);
  }
  FL_TRY(file_ops_.open(id, FileOps::OpenMode::write, caller));
  const Result<> result =
      file_ops_.resize(id, size, caller).and_then([&] { return file_ops_.close(id, caller); });
  file_ops_.release(id, caller.request_id, false);
  return result;
}

Result<> WritableFileSystem::write(const InodeRequest& request, const char* bytes, std::size_t size,
                                   off_t offset, fuse_file_info* file) {
  const Result<> written =
      request.kernel.has_write_bytes() ? store(request, {bytes, size}, offset, *file) : Result<>();
  if (!written) {
    return reply_status(request, written, EFBIG);
  }
  request.kernel.release_write_bytes();
  // A mapping outlives its descriptor, so these pages may be the only sign of a writer's death.
  if (const auto opener = file->writepage != 0 ? file_ops_.opener_of(request.id) : std::nullopt;
      opener && has_died_by_signal(opener->process)) {
    file_ops_.protect_earlier_version(request.id, opener->process);
  }
  file_ops_.wait_for_room(size, cancel_for(request));
  fuse_reply_write(request, size);
  return {};
}

Result<> WritableFileSystem::store(const InodeRequest& request, std::string_view bytes, off_t offset,
                                   const fuse_file_info& file) {
  RequestContext caller = context_of(request);
  caller.process = file.writepage != 0 ? FileOps::kOpener : caller.process;
  if (!is_shared_append(file) || file.writepage != 0) {
    return file_ops_.write(request.id, offset, bytes, caller);
  }
  // The kernel appends at the size that it has cached. Taking a lock may since have brought another member's
  // version that is shorter.
  const off_t end = current_attributes(request.id, request.inode).st_size;
  if (offset == end || (caller.resent && std::cmp_equal(offset + bytes.size(), end))) {
    return file_ops_.write(request.id, offset, bytes, caller);
  }
  FL_TRY(file_ops_.write(request.id, end, bytes, caller));
  // The notification has to arrive before the reply. A later one could arrive while the writer asks for the
  // file's size, and the kernel would then discard the answer. A write through the page cache keeps a partial
  // page locked until the reply, so that page can't be dropped. It isn't marked as up to date either.
  const Cancel timeout = cancel_after(kMovedAppendTimeout);
  notifier_.send(router_.features().direct_writes
                     ? drop_pages_notification(request.id)
                     : drop_whole_pages_notification(request.id, offset, offset + bytes.size()),
                 timeout);
  notifier_.flush(timeout);
  return {};
}

/// The kernel doesn't ask for a file's size before an append, so it is told when the file has grown.
void WritableFileSystem::on_replaced(InodeId id, const Cancel& cancel) {
  const std::optional<Inode> inode = inodes_.find(id);
  if (const std::uint64_t size = inode ? current_attributes(id, *inode).st_size : 0; size > 0) {
    const Result<std::vector<Slice>> last = file_ops_.read_slices(id, size - 1, 1, cancel);
    if (last && !last->empty()) {
      notifier_.send(last_byte_notification(id, size, last->front().bytes.front()), cancel);
    }
  }
  notifier_.send(drop_pages_notification(id), cancel);
  notifier_.flush(cancel);
}

/// This reserves no space. Without it, the C library would write a byte into each block.
Result<> WritableFileSystem::allocate(const InodeRequest& request, int mode, off_t offset, off_t length,
                                      fuse_file_info* file) {
  if (mode != 0) {
    return reply_status(request, EOPNOTSUPP);
  }
  if (offset + length <= current_attributes(request.id, request.inode).st_size) {
    return reply_status(request, 0);
  }
  return reply_status(request, resize(request.id, offset + length, file, context_of(request)), EFBIG);
}

Result<> WritableFileSystem::commit(const InodeRequest& request, const fuse_file_info& file) {
  if ((file.fh & kReaderHandle) != 0) {
    return {};
  }
  const RequestContext caller = context_of(request);
  if (locks_ && file_ops_.has_writes_of(request.id, caller.process)) {
    FL_TRY(locks_->check_commit(request.id, caller.session, caller.cancel));
  }
  if (!file_ops_.opener_of(request.id) || !has_died_by_signal(request.kernel.thread())) {
    return file_ops_.close(request.id, caller);
  }
  if (file_ops_.close_for_killed(request.id, caller.process)) {
    notifier_.flush(cancel_after(kSideEffectTimeout));
  }
  return {};
}

Result<> WritableFileSystem::sync(const InodeRequest& request, int /*only_data*/, fuse_file_info* /*file*/) {
  const RequestContext caller = context_of(request);
  if (locks_ && file_ops_.opener_of(request.id)) {
    FL_TRY(locks_->check_commit(request.id, caller.session, caller.cancel));
  }
  return reply_status(request, file_ops_.sync(request.id, caller), EFBIG);
}

Result<RequestContext> WritableFileSystem::checked_context_of(const InodeRequest& request) {
  RequestContext caller = context_of(request);
  FL_TRY(locks_ ? locks_->check_still_held(caller.session, caller.cancel) : Result<>());
  return caller;
}

RequestContext WritableFileSystem::context_of(const InodeRequest& request) const {
  const pid_t process = process_of(request.kernel.thread());
  return {.request_id = request.kernel.number(),
          .process = process,
          .session = locks_ ? ::getsid(process) : 0,
          .owner = router_.features().has_owners
                       ? Owner::of(fuse_req_ctx(request)->uid, fuse_req_ctx(request)->gid)
                       : Owner(),
          .resent = request.kernel.is_resent(),
          .cancel = cancel_for(request)};
}

}  // namespace feedline::fuse
