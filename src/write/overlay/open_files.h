#pragma once

#include "write/overlay/overlay.h"

namespace feedline::writing {

/// Who makes a request.
struct RequestContext {
  std::uint64_t request_id = 0;  ///< The same when the request is resent. An open's ID names its handle.
  int process = 0;
  int session = 0;      ///< The session of the process. It is set only where locks hold across a cluster.
  Owner owner;          ///< Of what the request creates.
  bool resent = false;  ///< An earlier worker may have carried out the request already.
  Cancel cancel = never_cancel;
};

/// A file that no other thread writes or commits while this exists.
struct LockedFile {
  FilePtr file;
  std::unique_lock<AsyncMutex> lock;
};

/// Owns what the overlay's files have between an open and a commit: their handles, their writers, and their
/// top layer. Like Overlay, it records each change in the journal. A method that takes a LockedFile needs
/// both that file's lock and the state lock.
class OpenFiles {
 public:
  OpenFiles(StateMutex& mutex, StateJournal& journal, StagingArea& staging, Overlay& overlay)
      : mutex_(mutex), journal_(journal), staging_(staging), overlay_(overlay) {}

  /// The result has no file if the overlay has none for the inode. Releases the state lock while it waits.
  LockedFile lock_file(InodeId inode) FL_REQUIRES(kStateLock);
  Result<LockedFile> lock_file(InodeId inode, const Cancel& cancel) FL_REQUIRES(kStateLock);

  /// The same, but fails unless the file may be written.
  Result<LockedFile> lock_writable_file(InodeId inode, const Cancel& cancel) FL_REQUIRES(kStateLock);

  /// Makes an empty file that is open for writing.
  FilePtr create_file(const std::string& path, const ListingEntry& attributes, const RequestContext& context)
      FL_REQUIRES(kStateLock);

  /// Makes a symbolic link, which is committed but not yet queued. `target` is from
  /// `StateJournal::save_bytes`.
  FilePtr create_link(const std::string& path, const ListingEntry& attributes, const StagedExtent& target)
      FL_REQUIRES(kStateLock);
  void add_handle(const OverlayFile& file, const RequestContext& context) FL_REQUIRES(kStateLock);
  void remove_handle(const OverlayFile& file, std::uint64_t handle) FL_REQUIRES(kStateLock);

  /// A partial file whose last handle is gone becomes an ordinary file.
  void end_partial(const OverlayFile& file) FL_REQUIRES(kStateLock);
  void set_closed_by_kill(const OverlayFile& file, bool value) FL_REQUIRES(kStateLock);
  void record_writer(const OverlayFile& file, int process) FL_REQUIRES(kStateLock);

  /// Releases the state lock while it writes. Returns true if the bytes went into a staging file, and false
  /// if they went into the journal.
  Result<bool> write(const LockedFile& locked, std::uint64_t offset, std::string_view bytes)
      FL_REQUIRES(kStateLock);

  /// These two save the journal themselves.
  Result<> resize(const LockedFile& locked, std::uint64_t size) FL_REQUIRES(kStateLock);
  void record_failed_write(const OverlayFile& file, std::uint64_t start, std::uint64_t end)
      FL_REQUIRES(kStateLock);

  /// Makes the uncommitted bytes in the staging file durable. Releases the state lock meanwhile.
  Result<> sync_staging_file(const LockedFile& locked) FL_REQUIRES(kStateLock);

  /// Freezes what was written. The caller queues the upload. Unless a request waits for that upload, the
  /// bytes must be durable, or in the journal.
  void commit(const OverlayFile& file) FL_REQUIRES(kStateLock);

  /// The same for a commit that no writer has asked for. Each writer's `close` still waits for it.
  void commit_for_writers(const OverlayFile& file) FL_REQUIRES(kStateLock);

  /// For a killed writer: moves a file's uncommitted writes, inode and handles to a new file beside it, and
  /// tells the user. Returns false if the file is left as it is, since its writes replace nothing or can
  /// never be committed. partial_file.cpp has the reasons.
  bool move_to_partial_file(const LockedFile& locked) FL_REQUIRES(kStateLock);
  void clear_failed_writes(const OverlayFile& file, std::uint64_t start, std::uint64_t end)
      FL_REQUIRES(kStateLock);

 private:
  /// Adds an uncommitted layer if the file has none.
  WriteLayer& dirty_layer_of(OverlayFile& file) FL_REQUIRES(kStateLock);
  Result<> write_to_journal(OverlayFile& file, std::uint64_t offset, std::string_view bytes)
      FL_REQUIRES(kStateLock);
  Result<> open_staging_file(OverlayFile& file) FL_REQUIRES(kStateLock);
  Result<> move_to_staging_file(OverlayFile& file) FL_REQUIRES(kStateLock);
  Result<> write_to_staging_file(OverlayFile& file, std::uint64_t offset, std::string_view bytes)
      FL_REQUIRES(kStateLock);

  StateMutex& mutex_;
  StateJournal& journal_;
  StagingArea& staging_;
  Overlay& overlay_;
};

}  // namespace feedline::writing
