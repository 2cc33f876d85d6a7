#pragma once

#include "base/async_mutex.h"
#include "inodes/inode_table.h"
#include "write/staging/file_content.h"
#include "write/state/failed_writes.h"
#include "write/state/pending_upload.h"

namespace feedline::writing {

struct Change;

/// What has become of a file's latest commit, which is a `close` or an `fsync` after writes. Whether there
/// are writes after that commit is a separate fact: see `OverlayFile::is_dirty`.
///
///     never --commit, adopt_version--> accepted --fail_commit--> failed
///                                         ^--commit, retry_commit--'
enum class CommitState : std::uint8_t {
  never,     ///< The file was created here, and has neither a commit nor a base object.
  accepted,  ///< The commit is queued or uploaded, or the file is as the source has it.
  failed,    ///< The upload was given up. The commit is reverted at the last close, unless it is retried.
};

/// Why the uncommitted writes of a file must never be committed, whatever is written after them. A veto
/// lasts until `OverlayFile::discard_writes`.
enum class CommitVeto : std::uint8_t {
  none,
  lock_lost,  ///< The writes were made under a cluster lock, which another machine may hold by now.
  base_gone,  ///< The writes change an object that someone else has replaced, and of which there is no copy.
};

/// A file, a link or a folder that is being changed, or whose change no listing shows yet. Only Overlay and
/// OpenFiles change it.
struct OverlayFile {
  std::uint64_t id = 0;
  EntryKind kind = EntryKind::file;
  std::string path;   ///< Empty for an orphan: a file that was deleted or replaced, and may still be open.
  InodeId inode = 0;  ///< Always 0 for a folder.
  FileContent content;
  std::uint64_t committed = 0;  ///< The generation of the layer that the latest commit froze.
  CommitState commit_state = CommitState::accepted;
  std::uint16_t mode = 0;
  WallTime modified;
  Owner owner;
  WallTime changed;
  FailedWrites failed_writes;
  CommitVeto veto = CommitVeto::none;
  std::vector<std::uint64_t> handles;  ///< The handles that are open for writing.
  std::vector<int> writers;            ///< The processes that have written since the latest commit.
  int opener = 0;                      ///< The process that last opened the file for writing.
  int opener_session = 0;

  /// No process has written since the file was opened, and the last process to close it was killed.
  bool closed_by_kill = false;

  /// The file holds a killed writer's bytes under a name beside the original, and is still open.
  bool is_partial = false;

  // Not journaled.
  std::vector<const Change*> changes;  ///< The file's unsent changes, in upload order.
  std::vector<const Change*> links;   ///< The unsent puts of other files that copy this one, in upload order.
  Instant first_write;                ///< Since the latest commit.
  bool has_written_in_place = false;  ///< Some write since the latest commit was no append.
  StagingFile::SharedFd staged_fd;    ///< Holds the staging file of the uncommitted layer open.
  mutable UploadHandle upload;        ///< PartUploader's upload of the parts that are written so far.
  mutable AsyncMutex write_mutex;     ///< Orders writes and commits. Taken before the state lock.

  /// Where the bytes of the base lie, while they are being moved into the disk cache after their upload.
  std::shared_ptr<const ContentSnapshot> being_cached;

  [[nodiscard]] bool is_being_cached() const { return being_cached != nullptr; }
  [[nodiscard]] bool is_new() const { return commit_state == CommitState::never; }
  [[nodiscard]] bool has_failed_commit() const { return commit_state == CommitState::failed; }
  [[nodiscard]] bool may_be_committed() const {
    return failed_writes.ranges.empty() && veto == CommitVeto::none;
  }

  /// Whether the top layer is uncommitted.
  [[nodiscard]] bool is_dirty() const {
    return !content.layers.empty() && content.layers.back().generation > committed;
  }

  /// Whether the source has all of the file's bytes, and nobody is about to change or copy them.
  [[nodiscard]] bool is_settled() const {
    return changes.empty() && links.empty() && content.layers.empty() && handles.empty() &&
           !is_being_cached() && !has_failed_commit();
  }

  /// Whether the uncommitted layer changes or cuts off bytes of the latest commit.
  [[nodiscard]] bool alters_committed_bytes() const {
    const WriteLayer& layer = content.layers.back();
    const std::uint64_t earlier_size = content.size(committed);
    return layer.lower_limit < earlier_size ||
           (!layer.extents.empty() && layer.extents.begin()->first < earlier_size);
  }

  /// Freezes the top layer.
  void commit() {
    committed = is_dirty() ? content.layers.back().generation : committed;
    commit_state = CommitState::accepted;
    end_writes();
  }

  /// Goes back to the latest commit.
  void discard_writes() {
    content.layers.resize(content.layers.size() - (is_dirty() ? 1 : 0));
    upload.reset();
    failed_writes = {};
    veto = CommitVeto::none;
    is_partial = false;
    end_writes();
  }

 private:
  void end_writes() {
    writers.clear();
    closed_by_kill = false;
    has_written_in_place = false;
    staged_fd.reset();
  }
};

using FilePtr = std::shared_ptr<const OverlayFile>;

}  // namespace feedline::writing
