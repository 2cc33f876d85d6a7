// Guesses that a tree of small files is about to be read whole, and fetches it.
//
// Each folder above a file that is read keeps a tally. Once enough different files have been read, the guess
// is the highest folder over whose children the reads are spread, or else the file's own folder. It may run
// ahead by the square of the files read so far: a glance costs little, and an epoch is unbounded in a second.
#pragma once

#include <unordered_set>

#include "base/lru.h"
#include "base/mutex.h"
#include "prefetch/prefetch_runner.h"

namespace feedline {

/// A larger file is not a sample of a dataset, and has its own read-ahead.
inline constexpr std::uint64_t kMaxSampleBytes = 16 * kMiB;

/// Thread-safe.
class DatasetPrefetcher {
 public:
  /// No guess reaches above the folder `root`.
  DatasetPrefetcher(std::string root, Catalog& catalog, TreeWalker& walker, PrefetchRunner& runner);

  /// `whole` says that this read is the one which counts the file as read.
  void record_read(const Object& object, bool counts_as_file, bool missed);

 private:
  struct FolderStats : ReaderActivity {
    std::atomic<std::uint64_t> files = 0;
    std::atomic<std::uint64_t> largest_file_bytes = 0;
    std::unordered_set<std::uint64_t> first_files;  // This and the rest are guarded by mutex_.
    std::unordered_set<std::uint64_t> children;
    std::uint64_t own_files = 0;
  };

  struct CandidateFolder {
    std::string prefix;
    std::shared_ptr<FolderStats> stats;
    std::uint64_t children = 0;
    std::uint64_t own_files = 0;
  };

  /// Returns the folders above the object, the highest first, if `wanted`.
  std::vector<CandidateFolder> count_read(const Object& object, bool counts_as_file, bool missed);
  bool reads_span_children(const CandidateFolder& candidate);
  void prefetch_folder(const std::string& origin, const CandidateFolder& candidate, bool recursive);

  const std::string root_;
  Catalog& catalog_;
  TreeWalker& walker_;
  PrefetchRunner& runner_;

  Mutex mutex_;
  Lru<std::shared_ptr<FolderStats>> folders_;  // Guarded by mutex_.
};

}  // namespace feedline
