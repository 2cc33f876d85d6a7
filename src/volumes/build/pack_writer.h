#pragma once

#include <deque>

#include "base/promise.h"
#include "crypto/digest.h"
#include "volumes/build/resume_log.h"
#include "volumes/repository/repository_files.h"
#include "volumes/repository/volume_storage.h"

namespace feedline::volume {

/// Appends pieces to a build's segment, and uploads each full pack while the next one fills. Not thread-safe.
class PackWriter {
 public:
  /// `window` is the most bytes that may be uploading at a time.
  PackWriter(VolumeStorage storage, BuildId segment, ResumeLog& resume_log, std::uint64_t window,
             Cancel cancel);

  /// Returns the piece's first block in the segment.
  Result<std::uint32_t> add(ResumeLog::PieceRow row, std::string_view bytes);

  /// Returns once the repository has all packs.
  Result<> finish();

 private:
  struct PackUpload {
    Pack pack;
    std::uint32_t end = 0;
    BlockBuffer buffer;
    Promise<Result<>> result;
  };

  Result<> start_upload();
  Result<> upload_pack(const PackUpload& upload);

  /// Logs the finished uploads in order, and waits until at most `max_in_flight` are in flight.
  Result<> await_uploads(std::size_t max_in_flight);

  const VolumeStorage storage_;
  const BuildId segment_;
  ResumeLog& resume_log_;
  const std::size_t max_uploads_;
  const Cancel cancel_;
  Fd file_;  // The segment, if the repository is a folder.
  Pack current_pack_;
  Digest hashes_{Digest::Algorithm::sha256};
  std::vector<BlockBuffer> buffers_;  // The last one holds `current_pack_`.
  std::deque<std::shared_ptr<PackUpload>> uploads_;
  ThreadGroup upload_threads_;
};

}  // namespace feedline::volume
