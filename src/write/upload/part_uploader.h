// Uploads in parts, which begin while a large file is still being written.
//
// A part is sent once it is written all over. If it is written again, it is spoiled and sent anew after the
// commit. An upload is in the journal before the source hears of it, so that none is left behind by a kill.

#pragma once

#include "write/overlay/overlay.h"

namespace feedline::writing {

/// How an upload gets the bytes that are unchanged from the base.
enum class BaseAccess : std::uint8_t {
  copy,  ///< Within the source, where whole parts are unchanged.
  read,  ///< Through the cache.
};

class PartUploader {
 public:
  /// A smaller file goes in one request.
  static constexpr std::uint64_t kMaxSingleBytes = 16 * kMiB;

  /// S3's limit, which the 10,000 parts cover.
  static constexpr std::uint64_t kMaxFileBytes = 5 * kGiB * 1024;

  /// `view` is the ledger's.
  PartUploader(Overlay& ledger, std::shared_ptr<View> view);

  // These need the ledger's lock.
  void note_write(OverlayFile& file, std::uint64_t offset, std::uint64_t length);
  static void spoil(OverlayFile& file, std::uint64_t offset, std::uint64_t end);
  void abort_dropped();

  // These take the lock themselves.

  /// Sends all parts with the credentials of `view`. `begun` may have some of them.
  Result<UploadHandle> send_parts(const std::shared_ptr<View>& view, const std::string& key,
                                  const ContentSnapshot& snapshot, UploadHandle begun, BaseAccess access,
                                  const Cancel& cancel);

  /// Makes the object of those parts, and returns its version.
  Result<std::string> finish(PendingUpload& upload, Destination to, std::uint64_t size, const Cancel& cancel);

  void stop() { scheduler_.stop(); }

 private:
  // These need the ledger's lock.
  UploadHandle add_upload(std::shared_ptr<View> view, const std::string& key);
  Scheduler::Job job_for(const std::shared_ptr<PendingUpload>& upload, unsigned index, ContentSnapshot part,
                         BaseAccess access);

  Result<std::string> send_part(PendingUpload& upload, unsigned index, const ContentSnapshot& snapshot,
                                BaseAccess access);
  Result<std::string> begin(PendingUpload& upload);
  void abort(const std::shared_ptr<PendingUpload>& upload);

  Overlay& ledger_;
  const std::shared_ptr<View> view_;
  Scheduler scheduler_;
};

}  // namespace feedline::writing
