#pragma once

#include "base/mutex.h"
#include "sources/source_writer.h"
#include "write/staging/source_access.h"

namespace feedline {
class MultipartUpload;
}

namespace feedline::writing {

/// Small parts let an upload end soon after its last write. Their size doubles after each thousand parts.
std::uint64_t size_of_part(unsigned index);
std::uint64_t offset_of_part(unsigned index);
unsigned part_at(std::uint64_t offset);

/// A multipart upload that has to be finished or aborted. PartUploader owns it.
struct PendingUpload {
  enum class PartState : std::uint8_t {
    current,   ///< Queued or sent.
    outdated,  ///< The part's bytes were written again after it was queued.
  };

  Destination to;  ///< Only its key and write ID are set.
  std::string id;  ///< Empty until the source has assigned one.

  // Not journaled.
  SourceAccessPtr access;
  std::shared_ptr<MultipartUpload> requests;
  std::map<unsigned, PartState> parts;  ///< By index.
  unsigned jobs = 0;                    ///< Queued or running.
  bool may_exist_in_source = false;
  std::optional<Error> failure;
  Instant next_abort;
  std::atomic<bool> is_abandoned = false;  ///< The upload will never be finished, and has to be aborted.
  Mutex begin_mutex;  ///< Lets only one job begin the upload. Taken before the state lock.

  /// The file's bytes from `offset` to `end` have changed.
  void mark_outdated(std::uint64_t offset, std::uint64_t end);
};

struct AbandonUpload {
  std::shared_ptr<PendingUpload> shared;
  void operator()(PendingUpload* upload) const { upload->is_abandoned = true; }
};

/// The right to finish an upload. Destroying the handle abandons the upload.
using UploadHandle = std::unique_ptr<PendingUpload, AbandonUpload>;

}  // namespace feedline::writing
