// Turns a source's tree into a version.
//
// One thread walks the tree in the order of its names and asks for the files that have changed, many at a
// time. It takes the answers in that same order, so a folder's files lie together in the packs.
#pragma once

#include "volumes/build/piece_packer.h"
#include "volumes/types/job_progress.h"

namespace feedline::volume {

/// Lists all of it, and counts it in `tally`. Returns a number that changes when the tree does.
Result<std::uint64_t> scan_source(View& view, JobProgress& progress, const Cancel& cancel);

struct SealJob {
  View& view;
  const VolumeIndex* base = nullptr;
  PiecePacker& packer;
  IndexWriter& writer;
  std::uint64_t window = 0;  ///< How much may be on its way from the source.
  JobProgress& progress;
};

/// Returns what `survey` does of the same tree. Fails as `stale` if a file changes while it is read.
Result<std::uint64_t> seal_source(const SealJob& sealing, const Cancel& cancel);

}  // namespace feedline::volume
