// This folder makes a workspace's state durable. Journal is the write-ahead log on disk, JournalRows encodes
// the state as its rows, and StateJournal joins the two.
//
// An owner that changes the state records rows, and the request saves them before it releases the state lock.
// Inodes are updated after the save: a kill between the two leaves a request without a response, which the
// kernel sends again.

#pragma once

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

  /// Begins a new segment with a record of the whole state.
  Result<> start_segment() FL_REQUIRES(kStateLock);

  /// The rows that the next `save` appends.
  JournalRows& rows() FL_REQUIRES(kStateLock) { return rows_; }

  /// Sets disk space aside for the rows of a few requests. See `Journal::reserve`.
  Result<> reserve() FL_REQUIRES(kStateLock) { return journal_.reserve(); }

  /// Appends the rows as one record. After a failure, they go into the next record.
  Result<> save() FL_REQUIRES(kStateLock);

  /// Saves the rows together with the bytes of a small write, and returns where those bytes lie.
  Result<StagedExtent> save_write(const OverlayFile& file, std::uint64_t offset, std::string_view bytes)
      FL_REQUIRES(kStateLock);

  /// Makes what was saved survive a power cut. Releases the lock meanwhile.
  Result<> sync() FL_REQUIRES(kStateLock);

  /// Deletes the staging files and old segments that nothing refers to.
  void collect_garbage() FL_EXCLUDES(kStateLock);

  /// A notice tells the user of a conflict or a loss. It is logged at once, and `feedline sync` prints it.
  void add_notice(std::string notice) FL_REQUIRES(kStateLock);
  void clear_notices() FL_REQUIRES(kStateLock);
  [[nodiscard]] const std::vector<std::string>& notices() const FL_REQUIRES(kStateLock) {
    return state_.notices;
  }

 private:
  StateMutex& mutex_;
  WorkspaceState& state_ FL_GUARDED_BY(kStateLock);
  StagingArea& staging_;
  Journal journal_;
  JournalRows rows_ FL_GUARDED_BY(kStateLock);
};

}  // namespace feedline::writing
