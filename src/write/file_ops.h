#pragma once

#include "base/lru.h"
#include "write/backpressure.h"
#include "write/overlay/open_files.h"
#include "write/size_limit.h"
#include "write/upload/part_uploader.h"

namespace feedline::writing {

/// The requests on a file's bytes: open, read, write, and the commit that `close` or `fsync` makes.
/// Thread-safe.
class FileOps {
 public:
  enum class OpenMode : std::uint8_t { read, write, overwrite };

  /// The handle of a reader has this bit, which no request's ID has.
  static constexpr std::uint64_t kReaderHandle = 1ULL << 63U;

  /// That of a reader with passthrough has this one too.
  static constexpr std::uint64_t kPassthroughHandle = 1ULL << 62U;

  /// What has been written to an open log is committed once it is this old.
  static constexpr Duration kLogCommitAge = 20s;

  /// Stands for the process that opened the file, where the kernel writes a mapped page by itself.
  static constexpr int kOpener = -1;

  FileOps(StateMutex& mutex, StateJournal& journal, Overlay& overlay, OpenFiles& open_files,
          UploadQueue& queue, PartUploader& parts, Backpressure& backpressure, SizeLimit* size_limit,
          InodeTable& inodes, const SourceAccess& access, Scheduler& scheduler, bool write_back,
          bool is_in_cluster)
      : mutex_(mutex),
        journal_(journal),
        overlay_(overlay),
        open_files_(open_files),
        queue_(queue),
        parts_(parts),
        backpressure_(backpressure),
        size_limit_(size_limit),
        inodes_(inodes),
        access_(access),
        scheduler_(scheduler),
        write_back_(write_back),
        is_in_cluster_(is_in_cluster) {}

  /// Returns whether no other handle has the file open.
  Result<bool> open(InodeId inode, OpenMode mode, const RequestContext& context);

  /// The object of a file that the kernel may read by itself, since the source has all of it and nobody is
  /// about to write it.
  std::optional<Object> unchanged_object(InodeId inode);

  /// Opens such a file for reading by `count_open`, which must not block. Returns false if the file has
  /// changed meanwhile. An open with passthrough shows that version to its end, so a writer then gets a new
  /// inode.
  Result<bool> open_unchanged(InodeId inode, const Object& object,
                              const std::function<Result<>()>& count_open);

  /// A handle that no open for writing has made is that of a reader.
  void release(InodeId inode, std::uint64_t handle, bool resent);

  Result<std::uint64_t> read(InodeId inode, std::uint64_t offset, std::span<char> out, const Cancel& cancel);

  /// Like `read`, but it holds no buffer while it waits for a range that has no local writes.
  Result<std::vector<Slice>> read_slices(InodeId inode, std::uint64_t offset, std::uint64_t length,
                                         const Cancel& cancel);

  /// Returns once the bytes would survive a kill of the worker. It waits for room only if the headroom that
  /// `wait_for_room` keeps is used up.
  Result<> write(InodeId inode, std::uint64_t offset, std::string_view bytes, const RequestContext& context);

  /// Is called between a write of `bytes` and its response, when the caller needs no buffer any more. It
  /// holds the writer back while unsent bytes nearly fill the cache. The write stands, however the wait ends.
  void wait_for_room(std::uint64_t bytes, const Cancel& cancel) {
    backpressure_.wait_for_headroom(bytes, cancel);
  }

  Result<> resize(InodeId inode, std::uint64_t size, const RequestContext& context);

  /// A descriptor is closed. This commits only if that process has written, since children inherit
  /// descriptors.
  Result<> close(InodeId inode, const RequestContext& context);
  Result<> sync(InodeId inode, const RequestContext& context);

  /// The kernel closes a descriptor of a process that has died by a signal. What that process wrote is
  /// committed, but never over an earlier version. Returns whether it has moved to a partial file for that.
  bool close_for_killed(InodeId inode, int process);

  /// Only the move to a partial file, for a killed process whose mapped pages are still arriving.
  bool protect_earlier_version(InodeId inode, int process);

  /// The open files that are logs, and that have uncommitted writes of at least this age.
  std::vector<InodeId> logs_to_commit(Duration age = kLogCommitAge);

  /// Commits such a file, and doesn't wait for its upload.
  void commit_log(InodeId inode);

  /// The process that last opened the file for writing, with its session. Nothing unless the file has
  /// something to commit.
  std::optional<RequestContext> opener_of(InodeId inode);

  /// Whether the file has writes that are not committed.
  bool has_writes(InodeId inode);

  /// Whether a `close` by this process would commit writes.
  bool has_writes_of(InodeId inode, int process);

  /// The files with uncommitted writes that a session has opened after the file with this handle.
  std::vector<InodeId> opened_after(int session, std::uint64_t handle);

  /// The file's uncommitted writes were made under a cluster lock that is lost, so they are never committed.
  void on_lock_lost(InodeId inode);

 private:
  static constexpr std::uint64_t kRememberedStaleOpens = 256;

  Result<> prepare_base(const Object& object, OpenMode mode, const Cancel& cancel) FL_EXCLUDES(kStateLock);
  bool is_second_stale_open(const std::string& path, int process) FL_REQUIRES(kStateLock);
  std::optional<Object> unchanged_object_of(InodeId inode) FL_REQUIRES(kStateLock);
  Result<> check_no_passthrough(InodeId inode, const Inode& node) FL_REQUIRES(kStateLock);
  [[nodiscard]] bool may_be_log(const OverlayFile& file) const FL_REQUIRES(kStateLock);
  bool ends_in_lines_of_text(InodeId inode, std::uint64_t size) FL_EXCLUDES(kStateLock);
  /// Gives `read` a snapshot of the range, and a newer one if the bytes have moved meanwhile.
  Result<> read_with(InodeId inode, std::uint64_t offset, std::uint64_t length, const Cancel& cancel,
                     const std::function<Result<>(const ContentSnapshot&)>& read) FL_EXCLUDES(kStateLock);
  Result<> check_growth(InodeId inode, std::uint64_t size, const Cancel& cancel) FL_EXCLUDES(kStateLock);
  Result<> write_once(InodeId inode, std::uint64_t offset, std::string_view bytes,
                      const RequestContext& context) FL_EXCLUDES(kStateLock);
  void record_writer(const OverlayFile& file, int process) FL_REQUIRES(kStateLock) {
    open_files_.record_writer(file, process == kOpener ? file.opener : process);
  }
  ChangePtr commit(const FilePtr& file, Ordering ordering) FL_REQUIRES(kStateLock);
  Result<> commit_and_wait(InodeId inode, const Cancel& cancel) FL_REQUIRES(kStateLock);
  void forget_writers(const OverlayFile& file) FL_REQUIRES(kStateLock);
  void on_last_release(const FilePtr& file) FL_REQUIRES(kStateLock);

  StateMutex& mutex_;
  StateJournal& journal_;
  Overlay& overlay_;
  OpenFiles& open_files_;
  UploadQueue& queue_;
  PartUploader& parts_;
  Backpressure& backpressure_;
  SizeLimit* const size_limit_;  // Null if there is none.
  InodeTable& inodes_;
  const SourceAccess& access_;
  Scheduler& scheduler_;
  const bool write_back_;
  const bool is_in_cluster_;
  Lru<Instant> stale_opens_ FL_GUARDED_BY(kStateLock){kRememberedStaleOpens};  // By process and path.
  Lru<Instant> reopened_ FL_GUARDED_BY(kStateLock){
      kRememberedStaleOpens};  // When a path last lost passthrough.
};

}  // namespace feedline::writing
