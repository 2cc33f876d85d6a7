// Guesses that a tree of small files is about to be read whole, and fetches it.
//
// Each folder above a file that is read keeps a tally. Once enough different files have been read, the guess
// is the highest folder over whose children the reads are spread, or else the file's own folder. It may run
// ahead by the square of the files read so far: a glance costs little, and an epoch is unbounded in a second.
#pragma once

#include <unordered_set>

#include "base/lru.h"
#include "base/mutex.h"
#include "cache/read/guesses.h"

namespace feedline {

/// A larger file is not a sample of a dataset, and has its own read-ahead.
inline constexpr std::uint64_t kMaxSampleBytes = 16 * kMiB;

/// Thread-safe.
class Epochs {
 public:
  /// No guess reaches above the folder `root`.
  Epochs(std::string root, Catalog& catalog, Walker& walker, Guesses& guesses);

  /// `whole` says that this read is the one which counts the file as read.
  void note_read(const Object& object, bool whole, bool missed);

 private:
  struct Tally : Audience {
    std::atomic<std::uint64_t> files = 0;
    std::atomic<std::uint64_t> largest = 0;
    std::unordered_set<std::uint64_t> first_files;  // This and the rest are guarded by mutex_.
    std::unordered_set<std::uint64_t> children;
    std::uint64_t own_files = 0;
  };

  struct Candidate {
    std::string prefix;
    std::shared_ptr<Tally> tally;
    std::uint64_t children = 0;
    std::uint64_t own_files = 0;
  };

  /// Returns the folders above the object, the highest first, if `wanted`.
  std::vector<Candidate> count(const Object& object, bool whole, bool wanted);
  bool is_spread(const Candidate& candidate);
  void guess(const std::string& origin, const Candidate& candidate, bool recursive);

  const std::string root_;
  Catalog& catalog_;
  Walker& walker_;
  Guesses& guesses_;

  Mutex mutex_;
  Lru<std::shared_ptr<Tally>> tallies_;  // Guarded by mutex_.
};

}  // namespace feedline
