// The kernel's requests for locks, which it sends only to a mount that shares them with a cluster.

#include <fcntl.h>
#include <sys/file.h>

#include "base/log.h"
#include "frontends/fuse/router.h"
#include "frontends/fuse/source_file_system.h"

namespace feedline::fuse {
namespace {

using cluster::FileLock;
using cluster::IfHeld;

FileLock lock_of(const InodeRequest& request, const fuse_file_info& file) {
  return {.inode = request.id,
          .owner = file.lock_owner,
          .handle = file.fh,
          .process = process_of(request.kernel.thread())};
}

FileLock range_lock_of(const InodeRequest& request, const fuse_file_info& file, const struct flock& range) {
  FileLock lock = lock_of(request, file);
  lock.kind = FileLock::LockType::range;
  lock.first = range.l_start;
  lock.last = range.l_len == 0 ? INT64_MAX : range.l_start + (range.l_len - 1);
  if (range.l_type != F_UNLCK) {
    lock.mode = range.l_type == F_WRLCK ? FileLock::Mode::exclusive : FileLock::Mode::shared;
  }
  return lock;
}

Result<> reply_lock_error(fuse_req_t request, const std::string& key, const Error& error) {
  if (error.kind == ErrorKind::exists || error.kind == ErrorKind::cancelled) {
    return reply_status(request, error.kind == ErrorKind::exists ? EAGAIN : EINTR);
  }
  log::warning("cannot lock {}: {}", printable(key), error.message);
  return reply_status(request, ENOLCK);
}

}  // namespace

void SourceFileSystem::add_lock_operations(fuse_lowlevel_ops& all) {
  using Self = SourceFileSystem;
  all.flock = &dispatch<&Self::lock_whole, Self>;
  all.setlk = &dispatch<&Self::lock_range, Self>;
  all.getlk = &dispatch<&Self::test_range, Self>;
}

Result<> SourceFileSystem::lock_whole(const InodeRequest& request, fuse_file_info* file, int operation) {
  FileLock wanted = lock_of(request, *file);
  if ((operation & LOCK_UN) == 0) {
    wanted.mode = (operation & LOCK_EX) != 0 ? FileLock::Mode::exclusive : FileLock::Mode::shared;
  }
  return set_lock(request, wanted, (operation & LOCK_NB) == 0);
}

Result<> SourceFileSystem::lock_range(const InodeRequest& request, fuse_file_info* file, struct flock* range,
                                      int waits) {
  return set_lock(request, range_lock_of(request, *file, *range), waits != 0);
}

/// Unlike any other wait, a wait for a lock ends at any signal, which is how programs give it a timeout.
Result<> SourceFileSystem::set_lock(const InodeRequest& request, const FileLock& wanted, bool waits) {
  const Cancel killed = cancel_for(request);
  const Cancel stop = [&] {
    return (waits && wanted.mode != FileLock::Mode::none && request.kernel.is_interrupted()) || killed();
  };
  const Result<> done = locks_->set(key_of(request.inode), wanted, waits ? IfHeld::wait : IfHeld::fail, stop);
  return done ? reply_status(request, 0) : reply_lock_error(request, key_of(request.inode), done.error());
}

Result<> SourceFileSystem::test_range(const InodeRequest& request, fuse_file_info* file,
                                      struct flock* range) {
  const Result<std::optional<FileLock>> found = locks_->find_conflict(
      key_of(request.inode), range_lock_of(request, *file, *range), cancel_for(request));
  if (!found) {
    return reply_lock_error(request, key_of(request.inode), found.error());
  }
  struct flock reply{.l_type = F_UNLCK};
  if (const std::optional<FileLock>& lock = *found) {
    reply = {.l_type = static_cast<short>(lock->mode == FileLock::Mode::exclusive ? F_WRLCK : F_RDLCK),
             .l_start = lock->first,
             .l_len = lock->last == INT64_MAX ? 0 : lock->last - lock->first + 1,
             .l_pid = lock->process};
  }
  fuse_reply_lock(request, &reply);
  return {};
}

}  // namespace feedline::fuse
