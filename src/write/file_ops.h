// The bytes of open files: writes, and the commits that `close` and `fsync` make of them.

#pragma once

#include "base/lru.h"
#include "write/upload/part_uploader.h"
#include "write/upload/upload_queue.h"

namespace feedline::writing {

/// Thread-safe. It takes the ledger's lock itself, unless it says otherwise.
class FileOps {
 public:
  enum class OpenMode : std::uint8_t { read, write, overwrite };

  /// The handle of a reader has this bit, which the number of no request has.
  static constexpr std::uint64_t kReaderHandle = 1ULL << 63U;

  /// Stands for whoever opened the file, where the kernel writes a mapped page by itself.
  static constexpr int kOpener = -1;

  FileOps(Overlay& ledger, UploadQueue& order, PartUploader& uploads)
      : ledger_(ledger), order_(order), uploads_(uploads) {}

  /// Returns whether nobody else has it open.
  Result<bool> open(InodeId inode, OpenMode access, const RequestContext& context);

  /// A handle that no open for writing has made is that of a reader.
  void release(InodeId inode, std::uint64_t handle, bool repeated);

  Result<std::uint64_t> read(InodeId inode, std::uint64_t offset, std::span<char> out, const Cancel& cancel);
  Result<> write(InodeId inode, std::uint64_t offset, std::string_view bytes, const RequestContext& context);
  Result<> resize(InodeId inode, std::uint64_t size, const RequestContext& context);

  /// A descriptor is closed. It commits only if that process has written, since children inherit descriptors.
  Result<> close(InodeId inode, const RequestContext& context);
  Result<> sync(InodeId inode, const RequestContext& context);

  /// The kernel closes a descriptor of a process that has died by a signal. What that process wrote is
  /// committed, but never over an earlier version. Returns whether the file has moved to another name for
  /// that.
  bool close_for_killed(InodeId inode, int process);

  /// Only the moving, for a killed process whose mapped pages are still arriving.
  bool protect_earlier_version(InodeId inode, int process);

  /// The process that last opened it for writing, with its session. Nothing unless it has something to
  /// commit.
  std::optional<RequestContext> opener_of(InodeId inode);

  /// Whether it has writes that are not committed.
  bool has_writes(InodeId inode);

  /// Whether a `close` by this process would commit some.
  bool has_writes_of(InodeId inode, int process);

  /// The files with uncommitted changes that a session has opened after the one with this handle.
  std::vector<InodeId> opened_after(int session, std::uint64_t handle);

  /// What it has yet to commit was written under a lock that is lost, and is never committed.
  void on_lock_lost(InodeId inode);

  // These need the lock.

  /// The file of an inode, which is taken up if the ledger has none.
  Result<std::shared_ptr<OverlayFile>> take_up(InodeId inode);
  void add_handle(OverlayFile& file, const RequestContext& context);
  WriteLayer& draft_of(OverlayFile& file);

  /// Seals what was written, and queues it. The bytes must be durable, or in the journal.
  std::shared_ptr<Change> commit(const std::shared_ptr<OverlayFile>& file, Ordering rank);

  /// Returns when the changes are as durable as the mount promises.
  Result<> acknowledge(Lock& lock, const Changes& changes, const Cancel& cancel);

 private:
  static constexpr std::uint64_t kRememberedRefusals = 256;

  /// A file that nobody else writes or commits meanwhile.
  struct Exclusive {
    std::shared_ptr<OverlayFile> file;
    Lock writing;
  };

  Result<> prepare(const Inode& node, OpenMode access, const Cancel& cancel);
  Result<> store(InodeId inode, std::uint64_t offset, std::string_view bytes, int process);
  Result<DiskSpace::ReservationPtr> make_room(std::uint64_t bytes, const Cancel& cancel);

  // These need the lock.
  Exclusive lock_file(Lock& lock, InodeId inode);  // Its file is null if the ledger has none.
  Result<Exclusive> lock_open_file(Lock& lock, InodeId inode);
  Result<> store_in_blob(Lock& lock, OverlayFile& file, std::uint64_t offset, std::string_view bytes);
  Result<> commit_and_wait(Lock& lock, InodeId inode, const Cancel& cancel);
  void end_draft(const std::shared_ptr<OverlayFile>& file);
  void note_failed_write(OverlayFile& file, std::uint64_t start, std::uint64_t end);
  bool is_second_refusal(const Inode& node, int process);
  Result<> sync_blob(Lock& lock, OverlayFile& file);
  Result<> give_blob(OverlayFile& file);
  void note_writer(OverlayFile& file, int process);
  Result<> set_size(OverlayFile& file, std::uint64_t size);

  Overlay& ledger_;
  UploadQueue& order_;
  PartUploader& uploads_;
  Lru<Instant> refused_{kRememberedRefusals};  // Guarded by the ledger's lock. By process and key.
};

}  // namespace feedline::writing
