// A large file is uploaded in parts, which begin while the file is still being written.
//
// A part is sent once all of its bytes are written. If they are written again, the part is outdated, and is
// sent anew after the commit. An upload is in the journal before the source hears of it, so a kill leaves
// none behind.

#pragma once

#include "core/scheduler.h"
#include "write/journal/state_journal.h"

namespace feedline::writing {

/// How an upload gets the bytes that are unchanged from the base.
enum class BaseAccess : std::uint8_t {
  copy,  ///< By a copy within the source, where whole parts are unchanged.
  read,  ///< By a read through the cache.
};

/// Owns the multipart uploads of a workspace, and the fibers that send their parts. As many parts are in
/// flight as the source's upload window allows, and each is read from its staging file as it is sent.
class PartUploader {
 public:
  /// A file up to this size goes in one request.
  static constexpr std::uint64_t kMaxSingleBytes = 16 * kMiB;

  /// S3's limit, which the 10,000 parts cover.
  static constexpr std::uint64_t kMaxFileBytes = 5 * kGiB * 1024;

  /// `access` has the mount's credentials.
  PartUploader(StateMutex& mutex, UploadTable& uploads, StateJournal& journal, StagingArea& staging,
               SourceAccessPtr access, bool write_back);

  /// Abandons the uploads that the journal's replay has found.
  void recover() FL_REQUIRES(kStateLock);

  /// Starts the parts that a write to the file's staging file has completed.
  void on_write(const OverlayFile& file, std::uint64_t offset, std::uint64_t length) FL_REQUIRES(kStateLock);

  /// Starts to abort the abandoned uploads. `has_due_aborts` stays true until each was aborted, or has
  /// failed.
  void abort_abandoned() FL_REQUIRES(kStateLock);
  [[nodiscard]] bool has_due_aborts() const FL_REQUIRES(kStateLock);
  [[nodiscard]] bool is_empty() const FL_REQUIRES(kStateLock) { return uploads_.empty(); }

  /// Sends all parts with the credentials of `access`. `begun` may have some of them already.
  Result<UploadHandle> send_parts(const SourceAccessPtr& access, const std::string& key,
                                  const ContentSnapshot& snapshot, UploadHandle begun, BaseAccess base_access,
                                  const Cancel& cancel) FL_EXCLUDES(kStateLock);

  /// Makes the object of those parts, and returns its version.
  Result<std::string> finish(PendingUpload& upload, const Destination& to, std::uint64_t size,
                             const Cancel& cancel) FL_EXCLUDES(kStateLock);

  void stop() { scheduler_.stop(); }

 private:
  UploadHandle add_upload(const SourceAccessPtr& access, const std::string& key) FL_REQUIRES(kStateLock);
  void erase_upload(const PendingUpload& upload) FL_REQUIRES(kStateLock);
  Scheduler::Job job_for(const std::shared_ptr<PendingUpload>& upload, unsigned index, ContentSnapshot part,
                         BaseAccess base_access) FL_REQUIRES(kStateLock);

  /// Returns the checksums of the part's blocks, unless the source has copied it.
  Result<Checksums> send_part(PendingUpload& upload, unsigned index, const ContentSnapshot& part,
                              BaseAccess base_access);
  void drop_page_cache(const ContentSnapshot& part);
  Result<> begin_once(PendingUpload& upload) FL_EXCLUDES(kStateLock);
  void abort(const std::shared_ptr<PendingUpload>& upload) FL_EXCLUDES(kStateLock);

  StateMutex& mutex_;
  UploadTable& uploads_ FL_GUARDED_BY(kStateLock);
  StateJournal& journal_;
  StagingArea& staging_;
  const SourceAccessPtr access_;
  const std::uint64_t min_streamed_bytes_;
  Scheduler scheduler_;
};

}  // namespace feedline::writing
