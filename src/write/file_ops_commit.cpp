// The part of the drafts that decides what becomes of written bytes: at `close`, at `fsync`, and when the
// writer dies.

#include "write/file_ops.h"
#include "write/overlay/partial_file.h"

namespace feedline::writing {
namespace {

/// Where `close` waits for the source, that of a killed process waits only this long. The upload goes on
/// without it.
constexpr Duration kKilledWriterWait = 5s;

Result<> check_whole(const OverlayFile& file) {
  if (file.veto == CommitVeto::lock_lost) {
    return fail(ErrorKind::failed,
                "it was written under a lock that this machine has lost, so it is not kept");
  }
  if (file.veto == CommitVeto::base_gone) {
    return fail(ErrorKind::stale, "someone else has replaced it");
  }
  return file.failed.ranges.empty()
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
  return file.is_partial && file.is_new && file.content.size() == 0;
}

}  // namespace

Result<> FileOps::close(InodeId inode, const RequestContext& context) {
  Lock lock(ledger_.mutex);
  const std::shared_ptr<OverlayFile> file = ledger_.file_of(inode);
  if (!file) {
    return {};
  }
  if (std::exchange(file->closed_by_kill, false)) {
    ledger_.rows.record(*file);
  }
  const bool commits = std::ranges::contains(file->writers, context.process) ||
                       (!file->is_dirty() && (context.resent || file->stranded));
  const bool is_misplaced = file->is_partial && (commits || file->opener == context.process);
  FL_TRY(commits ? commit_and_wait(lock, inode, context.cancel) : Result<>());
  return is_misplaced ? fail(ErrorKind::stale,
                             "another of its writers was killed, so it has not replaced the earlier version")
                      : Result<>();
}

Result<> FileOps::sync(InodeId inode, const RequestContext& context) {
  Lock lock(ledger_.mutex);
  if (ledger_.file_of(inode)) {
    return commit_and_wait(lock, inode, context.cancel);
  }
  lock.unlock();
  return ledger_.journal.sync();
}

bool FileOps::protect_earlier_version(InodeId inode, int process) {
  Lock lock(ledger_.mutex);
  const auto [file, writing] = lock_file(lock, inode);
  if (!file || !is_written_by(*file, process)) {
    return false;
  }
  // The signal may have interrupted a last write, which leaves no hole.
  if (file->failed.remove(file->content.size(), UINT64_MAX)) {
    ledger_.rows.record(*file);
  }
  return move_to_partial_file(ledger_, file);
}

bool FileOps::close_for_killed(InodeId inode, int process) {
  const bool has_moved = protect_earlier_version(inode, process);
  Lock lock(ledger_.mutex);
  auto [file, writing] = lock_file(lock, inode);
  if (!file) {
    return has_moved;
  }
  std::shared_ptr<Change> change;
  if (file->is_dirty() && file->writers.empty()) {
    file->closed_by_kill = true;
    ledger_.rows.record(*file);
  } else if (is_written_by(*file, process) && file->may_be_committed() && !is_empty_partial(*file) &&
             sync_blob(lock, *file) && !file->path.empty()) {
    // Nobody is left to hear of a failure, so the change has no waiter and is never given up.
    change = commit(file, Ordering::leads);
  }
  writing.unlock();
  if (acknowledge(lock, {}, never_cancel) && change && !ledger_.options.write_back) {
    order_.hurry(false);
    ledger_.progress.wait_for(lock, kKilledWriterWait, [&] { return change->outcome || change->failure; });
  }
  return has_moved;
}

void FileOps::release(InodeId inode, std::uint64_t handle, bool repeated) {
  Lock lock(ledger_.mutex);
  // The last worker may have counted it. A count that is too high does no harm, and one too low does.
  ledger_.nodes.count_open(inode, repeated ? 0 : -1);
  const std::shared_ptr<OverlayFile> seen = ledger_.file_of(inode);
  if (seen && std::ranges::contains(seen->handles, handle)) {
    if (const auto [file, writing] = lock_file(lock, inode);
        file && file->closed_by_kill && file->handles.size() == 1) {
      move_to_partial_file(ledger_, file);
    }
    if (const auto [file, writing] = lock_file(lock, inode); file) {
      if (file->handles.size() == 1 && file->may_be_committed()) {
        if (const Result<> synced = sync_blob(lock, *file); !synced) {
          ledger_.tell_user(format_text("what was last written to {} is lost: {}", printable(file->path),
                                        synced.error().message));
        }
      }
      std::erase(file->handles, handle);
      ledger_.rows.record(*file);
      end_draft(file);
      ledger_.collect(file);
    }
    ledger_.progress.notify_all();
  }
  ledger_.collect(seen);
  std::ignore = ledger_.save();
}

/// Does nothing while the file is open. The caller holds `file.writing`, and has synced its blob.
void FileOps::end_draft(const std::shared_ptr<OverlayFile>& file) {
  if (!file->handles.empty() || file->path.empty()) {
    return;
  }
  const bool is_wanted = file->may_be_committed() && !is_empty_partial(*file);
  file->is_partial = false;
  if (file->veto == CommitVeto::lock_lost && !(file->is_new && file->content.size() == 0)) {
    ledger_.tell_user(format_text("the last change of {} is not kept, since its writer had lost its lock",
                                  printable(file->path)));
  }
  if (is_wanted && file->is_dirty()) {
    commit(file, Ordering::leads);
  } else if (!is_wanted || file->stranded) {
    ledger_.discard_draft(file);
  } else {
    ledger_.rows.record(*file);
    ledger_.settle(ledger_.entry_at(file->path), {});
  }
}

std::optional<RequestContext> FileOps::opener_of(InodeId inode) {
  const Lock lock(ledger_.mutex);
  const std::shared_ptr<OverlayFile> file = ledger_.file_of(inode);
  return file && (file->is_dirty() || file->stranded)
             ? std::optional(RequestContext{.process = file->opener, .session = file->opener_session})
             : std::nullopt;
}

bool FileOps::has_writes(InodeId inode) {
  const Lock lock(ledger_.mutex);
  const std::shared_ptr<OverlayFile> file = ledger_.file_of(inode);
  return file && (file->stranded || (file->is_dirty() && !file->writers.empty()));
}

bool FileOps::has_writes_of(InodeId inode, int process) {
  const Lock lock(ledger_.mutex);
  const std::shared_ptr<OverlayFile> file = ledger_.file_of(inode);
  return file && (file->stranded || std::ranges::contains(file->writers, process));
}

std::vector<InodeId> FileOps::opened_after(int session, std::uint64_t handle) {
  std::vector<InodeId> inodes;
  const Lock lock(ledger_.mutex);
  for (const auto& [id, file] : ledger_.files) {
    if (file->is_dirty() && file->opener_session == session && !file->handles.empty() &&
        file->handles.front() > (handle & ~kReaderHandle)) {
      inodes.push_back(file->inode);
    }
  }
  return inodes;
}

void FileOps::on_lock_lost(InodeId inode) {
  const Lock lock(ledger_.mutex);
  if (const std::shared_ptr<OverlayFile> file = ledger_.file_of(inode); file && !file->handles.empty()) {
    file->veto = CommitVeto::lock_lost;
    ledger_.rows.record(*file);
    std::ignore = ledger_.save();
  }
}

Result<> FileOps::commit_and_wait(Lock& lock, InodeId inode, const Cancel& cancel) {
  Exclusive exclusive = lock_file(lock, inode);
  const std::shared_ptr<OverlayFile> file = exclusive.file;
  if (!file || file->path.empty()) {
    return {};
  }
  FL_TRY(check_whole(*file));
  FL_TRY(sync_blob(lock, *file));
  FL_TRY(check_whole(*file));  // A lock may have been lost meanwhile.
  if (!file->path.empty() && (file->is_dirty() || file->stranded)) {
    commit(file, order_.acknowledged_rank());
  }
  exclusive.writing.unlock();

  Changes puts;
  for (const Change* change : file->changes) {
    if (change->action == ChangeAction::put && !ledger_.options.write_back) {
      puts.push_back(ledger_.changes.at(change->serial));
    }
  }
  Result<> outcome = acknowledge(lock, puts, cancel);
  if (std::ranges::any_of(puts, [](const auto& change) { return change->given_up; }) &&
      ledger_.files.contains(file->id)) {
    ledger_.strand(file);
    std::ignore = ledger_.save();
  }
  return outcome;
}

/// The caller holds `file.writing`.
Result<> FileOps::sync_blob(Lock& lock, OverlayFile& file) {
  if (!file.is_dirty() || !file.content.layers.back().staged || file.path.empty()) {
    return {};
  }
  const std::shared_ptr<StagingFile> staged = file.content.layers.back().staged;
  StagingArea& staging = ledger_.staging;
  lock.unlock();
  Result<> synced =
      staged->open()
          .and_then([&](const StagingFile::SharedFd& opened) { return staging.disk().sync(*opened); })
          .and_then([&] { return staging.sync_folder(); });
  lock.lock();
  // Any of the bytes may be lost, and a second flush would succeed without writing them.
  if (!synced && file.is_dirty()) {
    for (const auto& [offset, extent] : file.content.layers.back().extents) {
      file.failed.add(offset, offset + extent.length);
    }
    ledger_.rows.record(file);
    std::ignore = ledger_.save();
  }
  return synced;
}

std::shared_ptr<Change> FileOps::commit(const std::shared_ptr<OverlayFile>& file, Ordering rank) {
  file->committed = file->is_dirty() ? file->content.layers.back().generation : file->committed;
  file->is_new = false;
  file->writers.clear();
  file->closed_by_kill = false;
  file->open_blob.reset();
  std::shared_ptr<Change> change = order_.put(file, rank);
  ledger_.rows.record(*file);
  return change;
}

Result<> FileOps::acknowledge(Lock& lock, const Changes& changes, const Cancel& cancel) {
  FL_TRY(ledger_.save());
  // By default a single change is durable by being in the source. Several must not be left half done.
  if (ledger_.options.write_back || changes.size() > 1) {
    std::ranges::for_each(changes,
                          [&](const auto& change) { change->waiters += ledger_.options.write_back ? 0 : 1; });
    lock.unlock();
    const Result<> synced = ledger_.journal.sync();
    lock.lock();
    std::ranges::for_each(changes,
                          [&](const auto& change) { change->waiters -= ledger_.options.write_back ? 0 : 1; });
    FL_TRY(synced);
  }
  return ledger_.options.write_back || changes.empty() ? Result<>() : order_.await(lock, changes, cancel);
}

}  // namespace feedline::writing
