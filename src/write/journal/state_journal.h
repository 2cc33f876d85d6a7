// This folder makes a workspace's state durable. Journal is the write-ahead log on disk, JournalRows encodes
// the state as its rows, and StateJournal joins the two.
//
// An owner that changes the state records rows, and the request saves them before it responds. The disk is
// written with the state lock released, by one request at a time, which takes along the rows of all others.
// Rows are taken only while nobody holds the lock, so what a request records in one step is in one record.
//
// Inodes are updated after the save: a kill between the two leaves a request without a response, which the
// kernel sends again.

#pragma once

#include "base/async_mutex.h"
#include "write/journal/journal_rows.h"
#include "write/state/state_mutex.h"

namespace feedline::writing {

/// Owns the journal, the rows that are not yet saved, and the notices for the user.
class StateJournal {
 public:
  /// `cache_bytes` is the size of the disk cache, from which the size of a segment follows.
  StateJournal(StateMutex& mutex, WorkspaceState& state, StagingArea& staging, std::uint64_t cache_bytes);

  /// Fills the state from the journal. Once the owners have recovered, `start_segment` must follow.
  Result<> replay() FL_REQUIRES(kStateLock);

  /// The rows that the next `save` appends.
  JournalRows& rows() FL_REQUIRES(kStateLock) { return rows_; }

  /// How many bytes of rows have been recorded so far, saved or not.
  [[nodiscard]] std::uint64_t position() const FL_REQUIRES(kStateLock) {
    return saved_ + being_saved_ + rows_.text().size();
  }

  // These release the lock while they wait for the disk, so any state may have changed when they return.

  /// Begins a new segment with a record of the whole state. No append may be under way.
  Result<> start_segment() FL_REQUIRES(kStateLock);

  /// Sets disk space aside for the rows of a few requests. See `Journal::reserve`.
  Result<> reserve() FL_REQUIRES(kStateLock);

  /// Makes the rows so far survive a kill. After a failure, they go into the next record.
  Result<> save() FL_REQUIRES(kStateLock) { return save_until(position()); }
  Result<> save_until(std::uint64_t wanted) FL_REQUIRES(kStateLock);

  /// Puts the bytes of a small write into the journal, and returns where they lie. They belong to no file
  /// until the caller has recorded the extent with its checksums.
  Result<StagedExtent> save_bytes(std::string_view bytes) FL_REQUIRES(kStateLock);

  /// Makes what was saved survive a power cut. Concurrent callers share one flush, and `cancel` ends the wait
  /// for another caller's.
  Result<> sync(const Cancel& cancel = never_cancel) FL_REQUIRES(kStateLock);

  /// Waits until no append is under way.
  void wait_until_idle() FL_REQUIRES(kStateLock);

  /// For a request that no other may see between its save and its update of the inodes. The lock must have
  /// been held ever since `wait_until_idle`.
  Result<> save_without_unlocking() FL_REQUIRES(kStateLock);

  /// Deletes the staging files and old segments that nothing refers to. It also waits for those that another
  /// call is deleting, so that a writer which then finds no room knows that none is coming.
  void collect_garbage() FL_EXCLUDES(kStateLock);

  /// A notice tells the user of a conflict or a loss. It is logged at once, and `feedline sync` prints it.
  void add_notice(std::string notice) FL_REQUIRES(kStateLock);
  void clear_notices() FL_REQUIRES(kStateLock);
  [[nodiscard]] const std::vector<std::string>& notices() const FL_REQUIRES(kStateLock) {
    return state_.notices;
  }

 private:
  /// A kind of disk I/O that one caller at a time carries out.
  struct Operation {
    bool is_running = false;
    ConditionVariable ended;

    void end() {
      is_running = false;
      ended.notify_all();
    }
  };

  /// Calls `work` with the lock released. The operation must not be running.
  template <class Work>
  std::invoke_result_t<Work> run(Operation& operation, const Work& work) FL_REQUIRES(kStateLock);

  /// Takes the unsaved rows and gives them to `write`, as the running append. If that fails, they are unsaved
  /// again.
  Result<> save_rows_by(const std::function<Result<>(std::string_view rows)>& write) FL_REQUIRES(kStateLock);

  StateMutex& mutex_;
  WorkspaceState& state_ FL_GUARDED_BY(kStateLock);
  StagingArea& staging_;
  AsyncMutex collecting_;  // Taken before the state lock.
  Journal journal_;
  JournalRows rows_ FL_GUARDED_BY(kStateLock);
  Operation append_ FL_GUARDED_BY(kStateLock);
  Operation flush_ FL_GUARDED_BY(kStateLock);

  // These count bytes of rows, as `position` does.
  std::uint64_t being_saved_ FL_GUARDED_BY(kStateLock) = 0;
  std::uint64_t saved_ FL_GUARDED_BY(kStateLock) = 0;
  std::uint64_t synced_ FL_GUARDED_BY(kStateLock) = 0;
};

}  // namespace feedline::writing
