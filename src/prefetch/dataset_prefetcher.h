// Detects that a tree of small files is about to be read whole, as in an epoch, and prefetches the tree.
//
// Reads are counted for each folder above the file. Once enough different files have been read, it prefetches
// the highest folder over whose subfolders the reads are spread, or else the file's own folder. A GuessScore
// limits how far that runs ahead of the reads.
//
// In a cluster, the guess can't tell which machine will read a file. So the file goes only to its owner, and
// the members that are reading the tree divide the work of asking the owners.
#pragma once

#include <unordered_set>

#include "base/lru.h"
#include "base/mutex.h"
#include "metadata/tree_walker.h"
#include "prefetch/guess_score.h"
#include "prefetch/prefetch_runner.h"
#include "prefetch/readahead_policy.h"

namespace feedline {

/// Thread-safe.
class DatasetPrefetcher {
 public:
  /// No folder above `root` is prefetched.
  DatasetPrefetcher(std::string root, Catalog& catalog, TreeWalker& walker, PrefetchRunner& runner);

  /// A file may take several reads. `counts_as_file` is true for just one of them.
  void record_read(const Object& object, bool counts_as_file, bool missed);

 private:
  struct FolderStats : ReaderActivity {
    using ReaderActivity::ReaderActivity;

    /// Needs the prefetcher's mutex_.
    void score_read(std::string_view key, bool missed);

    std::atomic<std::uint64_t> files = 0;  // Files read anywhere beneath the folder.
    std::atomic<std::uint64_t> largest_file_bytes = 0;
    GuessScore score;

    // The prefetcher's mutex_ guards these, which an annotation here cannot express.
    std::unordered_set<std::uint64_t> first_files;  // Hashes of keys, so that rereads don't start an epoch.
    std::unordered_set<std::uint64_t> children;     // Hashes of the subfolders in which files were read.
    std::uint64_t own_files = 0;                    // Files read directly in the folder.
    std::string furthest_key;
    std::uint64_t advances = 0;  // How often a read has gone beyond `furthest_key`.
  };

  struct CandidateFolder {
    std::string prefix;
    std::shared_ptr<FolderStats> stats;
    std::uint64_t children = 0;
    std::uint64_t own_files = 0;
  };

  /// Updates the statistics of the folders above the object. For a miss it returns those folders, the highest
  /// first.
  std::vector<CandidateFolder> count_read(const Object& object, bool counts_as_file, bool missed);
  bool reads_span_children(const CandidateFolder& candidate);
  void prefetch_folder(const std::string& origin, const CandidateFolder& candidate, bool recursive);

  const std::string root_;
  Catalog& catalog_;
  TreeWalker& walker_;
  PrefetchRunner& runner_;
  std::atomic<Instant> count_hits_until_;

  Mutex mutex_;
  Lru<std::shared_ptr<FolderStats>> folders_ FL_GUARDED_BY(mutex_);
};

}  // namespace feedline
