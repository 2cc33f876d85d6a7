// The part of FileOps that decides what becomes of written bytes: at `close`, at `fsync`, and when the writer
// is killed.

#include "write/file_ops.h"

namespace feedline::writing {
namespace {

/// Where `close` waits for the source, that of a killed process waits only this long. The upload goes on
/// afterwards.
constexpr Duration kKilledWriterWait = 5s;

Result<> check_committable(const OverlayFile& file) {
  if (file.veto == CommitVeto::lock_lost) {
    return fail(ErrorKind::failed,
                "it was written under a lock that this machine has lost, so it is not kept");
  }
  if (file.veto == CommitVeto::base_gone) {
    return fail(ErrorKind::stale, "someone else has replaced it");
  }
  return file.failed_writes.ranges.empty()
             ? Result<>()
             : fail(ErrorKind::no_space, "a write has failed, so the file is not kept");
}

/// Children inherit descriptors, so a process counts only if it wrote, or if it opened a file that nobody
/// wrote.
bool is_written_by(const OverlayFile& file, int process) {
  return file.is_dirty() && !file.path.empty() &&
         (file.writers.empty() ? file.opener == process : std::ranges::contains(file.writers, process));
}

/// `open` with O_TRUNC and no write leaves nothing that is worth a second name.
bool is_empty_partial(const OverlayFile& file) {
  return file.is_partial && file.is_new() && file.content.size() == 0;
}

}  // namespace

Result<> FileOps::close(InodeId inode, const RequestContext& context) {
  const StateLock lock(mutex_);
  const FilePtr file = overlay_.file_of(inode);
  if (!file) {
    return {};
  }
  open_files_.set_closed_by_kill(*file, false);
  const bool commits = std::ranges::contains(file->writers, context.process) ||
                       (!file->is_dirty() && (context.resent || file->has_failed_commit()));
  const bool is_misplaced = file->is_partial && (commits || file->opener == context.process);
  FL_TRY(commits ? commit_and_wait(inode, context.cancel) : Result<>());
  return is_misplaced ? fail(ErrorKind::stale,
                             "another of its writers was killed, so it has not replaced the earlier version")
                      : Result<>();
}

Result<> FileOps::sync(InodeId inode, const RequestContext& context) {
  const StateLock lock(mutex_);
  return overlay_.file_of(inode) ? commit_and_wait(inode, context.cancel) : journal_.sync(context.cancel);
}

bool FileOps::protect_earlier_version(InodeId inode, int process) {
  const StateLock lock(mutex_);
  const LockedFile locked = open_files_.lock_file(inode);
  if (!locked.file || !is_written_by(*locked.file, process)) {
    return false;
  }
  // The signal may have interrupted a last write, which leaves no hole.
  open_files_.clear_failed_writes(*locked.file, locked.file->content.size(), UINT64_MAX);
  return open_files_.move_to_partial_file(locked);
}

bool FileOps::close_for_killed(InodeId inode, int process) {
  const bool has_moved = protect_earlier_version(inode, process);
  const StateLock lock(mutex_);
  LockedFile locked = open_files_.lock_file(inode);
  const FilePtr& file = locked.file;
  if (!file) {
    return has_moved;
  }
  ChangePtr change;
  if (file->is_dirty() && file->writers.empty()) {
    open_files_.set_closed_by_kill(*file, true);
  } else if (is_written_by(*file, process) && file->may_be_committed() && !is_empty_partial(*file) &&
             open_files_.sync_staging_file(locked) && !file->path.empty()) {
    // Nobody is left to hear of a failure, so the change has no waiter and is never given up.
    change = commit(file, Ordering::barrier);
  }
  locked.lock.unlock();
  if (queue_.acknowledge({}, never_cancel) && change && !write_back_) {
    queue_.hurry(false);
    mutex_.wait_for_progress(kKilledWriterWait, [&] { return change->has_ended() || change->failure; });
  }
  return has_moved;
}

void FileOps::release(InodeId inode, std::uint64_t handle, bool resent) {
  const StateLock lock(mutex_);
  // The last worker may have counted this release. A count that is too high does no harm, and one too low
  // does.
  inodes_.count_open(inode, resent ? 0 : -1);
  const FilePtr seen = overlay_.file_of(inode);
  const std::uint64_t recorded = journal_.position();
  if (seen && std::ranges::contains(seen->handles, handle)) {
    if (const LockedFile locked = open_files_.lock_file(inode);
        locked.file && locked.file->closed_by_kill && locked.file->handles.size() == 1) {
      open_files_.move_to_partial_file(locked);
    }
    if (const LockedFile locked = open_files_.lock_file(inode); const FilePtr& file = locked.file) {
      if (file->handles.size() == 1 && file->may_be_committed()) {
        if (const Result<> synced = open_files_.sync_staging_file(locked); !synced) {
          journal_.add_notice(format_text("what was last written to {} is lost: {}", printable(file->path),
                                          synced.error().message));
        }
      }
      open_files_.remove_handle(*file, handle);
      if (file->handles.empty() && !file->path.empty()) {
        on_last_release(file);
      }
      overlay_.drop_if_unused(file);
    }
    mutex_.notify_progress();
  }
  overlay_.drop_if_unused(seen);
  // A reader has usually changed nothing, and then doesn't wait for the rows of others.
  std::ignore = journal_.position() == recorded ? Result<>() : journal_.save();
}

/// Commits or discards what is left. The caller holds the file's lock, and has synced its staging file.
void FileOps::on_last_release(const FilePtr& file) {
  const bool is_wanted = file->may_be_committed() && !is_empty_partial(*file);
  open_files_.end_partial(*file);
  if (file->veto == CommitVeto::lock_lost && !(file->is_new() && file->content.size() == 0)) {
    journal_.add_notice(format_text("the last change of {} is not kept, since its writer had lost its lock",
                                    printable(file->path)));
  }
  if (is_wanted && file->is_dirty()) {
    commit(file, Ordering::barrier);
  } else if (!is_wanted || file->has_failed_commit()) {
    overlay_.discard_writes(file);
  } else {
    forget_writers(*file);
    overlay_.drop_if_listed(overlay_.entry_at(file->path));
  }
}

std::optional<RequestContext> FileOps::opener_of(InodeId inode) {
  const StateLock lock(mutex_);
  const FilePtr file = overlay_.file_of(inode);
  return file && (file->is_dirty() || file->has_failed_commit())
             ? std::optional(RequestContext{.process = file->opener, .session = file->opener_session})
             : std::nullopt;
}

bool FileOps::has_writes(InodeId inode) {
  const StateLock lock(mutex_);
  const FilePtr file = overlay_.file_of(inode);
  return file && (file->has_failed_commit() || (file->is_dirty() && !file->writers.empty()));
}

bool FileOps::has_writes_of(InodeId inode, int process) {
  const StateLock lock(mutex_);
  const FilePtr file = overlay_.file_of(inode);
  return file && (file->has_failed_commit() || std::ranges::contains(file->writers, process));
}

std::vector<InodeId> FileOps::opened_after(int session, std::uint64_t handle) {
  std::vector<InodeId> inodes;
  const StateLock lock(mutex_);
  for (const OverlayFile& file : overlay_.files()) {
    if (file.is_dirty() && file.opener_session == session && !file.handles.empty() &&
        file.handles.front() > (handle & ~(kReaderHandle | kPassthroughHandle))) {
      inodes.push_back(file.inode);
    }
  }
  return inodes;
}

void FileOps::on_lock_lost(InodeId inode) {
  const StateLock lock(mutex_);
  if (const FilePtr file = overlay_.file_of(inode); file && !file->handles.empty()) {
    overlay_.veto_commits(*file, CommitVeto::lock_lost);
    std::ignore = journal_.save();
  }
}

Result<> FileOps::commit_and_wait(InodeId inode, const Cancel& cancel) {
  LockedFile locked = FL_TRY(open_files_.lock_file(inode, cancel));
  const FilePtr& file = locked.file;
  if (!file || file->path.empty()) {
    return {};
  }
  FL_TRY(check_committable(*file));
  // Without write-back the bytes become durable in the source, so the request needn't wait for the local
  // disk.
  if (write_back_) {
    FL_TRY(open_files_.sync_staging_file(locked));
    FL_TRY(check_committable(*file));  // A cluster lock may have been lost meanwhile.
  }
  if (!file->path.empty() && (file->is_dirty() || file->has_failed_commit())) {
    commit(file, queue_.request_ordering());
  } else if (!file->is_dirty()) {
    forget_writers(*file);
  }
  locked.lock.unlock();

  Changes puts;
  for (const Change* change : file->changes) {
    if (change->is_put() && !write_back_) {
      puts.push_back(queue_.changes().at(change->serial));
    }
  }
  Result<> outcome = queue_.acknowledge(puts, cancel);
  if (std::ranges::contains(puts, ChangePhase::given_up, &Change::phase) && overlay_.contains(*file)) {
    overlay_.fail_commit(file);
    std::ignore = journal_.save();
  }
  return outcome;
}

ChangePtr FileOps::commit(const FilePtr& file, Ordering ordering) {
  open_files_.commit(*file);
  ChangePtr put = queue_.put(file, ordering);
  if (put->is_held) {
    parts_.send_ahead(*put);
  }
  return put;
}

/// A log's commit leaves its writers recorded.
void FileOps::forget_writers(const OverlayFile& file) {
  if (!file.writers.empty() && !file.has_failed_commit()) {
    open_files_.commit(file);
  }
}

}  // namespace feedline::writing
