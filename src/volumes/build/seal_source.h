// Turns a source's files into a version.
//
// One thread walks the tree in name order, and requests the files that have changed, many at a time. It
// consumes the responses in that same order, so a folder's files lie together in the packs.
#pragma once

#include "volumes/build/piece_packer.h"
#include "volumes/types/job_progress.h"

namespace feedline::volume {

/// Lists the whole source, and sets the totals of `progress`. Returns a fingerprint that changes whenever the
/// tree does.
Result<std::uint64_t> scan_source(TreeWalker& walker, const std::string& root, JobProgress& progress,
                                  const Cancel& cancel);

struct SealJob {
  Source& source;
  TreeWalker& walker;
  /// Runs the requests. It must end them before `source` and `counters` are destroyed.
  Scheduler& scheduler;
  CacheCounters& counters;
  std::string origin;
  std::string root;                   ///< The prefix of the folder to seal.
  const VolumeIndex* base = nullptr;  ///< The version whose unchanged files are reused, if any.
  PiecePacker& packer;
  IndexWriter& writer;
  std::uint64_t window = 0;  ///< The most bytes that may be in flight from the source.
  JobProgress& progress;
};

/// Returns the same fingerprint as `scan_source` does for the same tree. Fails as `stale` if a file changes
/// while it is read.
Result<std::uint64_t> seal_source(const SealJob& job, const Cancel& cancel);

}  // namespace feedline::volume
