#pragma once

#include <deque>

#include "base/promise.h"
#include "crypto/digest.h"
#include "volumes/build/resume_log.h"
#include "volumes/repository/repository_files.h"
#include "volumes/repository/volume_storage.h"

namespace feedline::volume {

/// Appends pieces to a build's segment, and sends each full pack while the next fills. Not thread-safe.
class PackWriter {
 public:
  /// `window` is how much may be on its way.
  PackWriter(VolumeStorage storage, BuildId segment, ResumeLog& resume_log, std::uint64_t window,
             Cancel cancel);

  /// Returns its block.
  Result<std::uint32_t> add(ResumeLog::PieceRow row, std::string_view bytes);

  /// Returns when the store has all.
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

  /// Enters in the journal what has arrived, and waits until no more than `most` are on their way.
  Result<> await_uploads(std::size_t most);

  const VolumeStorage storage_;
  const BuildId segment_;
  ResumeLog& resume_log_;
  const std::size_t max_uploads_;
  const Cancel cancel_;
  Fd file_;  // Of a store in a folder.
  Pack current_pack_;
  Digest hashes_{Digest::Algorithm::sha256};
  std::vector<BlockBuffer> buffers_;  // The last is being filled.
  std::deque<std::shared_ptr<PackUpload>> uploads_;
  ThreadGroup upload_threads_;
};

}  // namespace feedline::volume
