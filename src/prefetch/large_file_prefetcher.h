// Prefetches within large files.
//
// A sequential reader gets readahead, in a window that grows with the distance it has read. A reader that
// seeks often gets the whole file. So does a reader that goes past the header of a model's weights, and it
// also gets the model's other shards.
#pragma once

#include <array>

#include "base/lru.h"
#include "base/mutex.h"
#include "metadata/catalog.h"
#include "prefetch/prefetch_runner.h"

namespace feedline {

/// Whether the name is that of a model's weights.
bool is_weights(std::string_view name);

/// Whether two names differ only in the number of a shard, as in model-00002-of-00004.safetensors.
bool are_shards_of_one_model(std::string_view left, std::string_view right);

/// Thread-safe. The scheduler must be stopped before this is destroyed.
class LargeFilePrefetcher {
 public:
  LargeFilePrefetcher(Catalog& catalog, Fetcher& fetcher, Scheduler& scheduler, PrefetchRunner& runner);

  void record_read(const Object& object, std::uint64_t chunk, bool missed);

 private:
  /// A series of adjacent reads in a file. Each seek begins a new stream.
  struct SequentialStream {
    std::uint64_t head = 0;             // The furthest chunk that was read.
    std::uint64_t length = 1;           // How many chunks the stream has covered.
    std::uint64_t requested_until = 0;  // Where the readahead that was requested so far ends.
  };

  /// The mutex of the file's shard guards all but `overflows`.
  struct TrackedFile {
    std::vector<SequentialStream> streams;  // The most recently used is last.
    std::uint64_t jumps = 0;
    std::uint64_t chunks_read = 0;
    Instant last_miss;
    Instant last_rewind;
    std::atomic<bool> overflows = false;  // The last readahead has to wait in the overflow cache.
    std::uint64_t overflow_window = 0;    // In chunks. It follows the room in that cache.
    std::shared_ptr<ReaderActivity> readers;
  };

  /// Readers of different files seldom share a lock.
  struct Shard {
    Shard();
    Mutex mutex;
    Lru<std::shared_ptr<TrackedFile>> files FL_GUARDED_BY(mutex);
  };

  std::shared_ptr<TrackedFile> file_for(Shard& shard, const Object& object, const std::string& id)
      FL_REQUIRES(shard.mutex);
  static SequentialStream& advance_stream(const Object& object, TrackedFile& file, std::uint64_t chunk);
  void adapt_to_overflow(const Object& object, TrackedFile& file, SequentialStream& stream,
                         std::uint64_t chunk, bool missed);
  void read_ahead(const Object& object, const std::shared_ptr<TrackedFile>& file, SequentialStream& stream);
  void prefetch_whole_file(const Object& object, std::uint64_t chunk,
                           const std::shared_ptr<ReaderActivity>& readers);

  Catalog& catalog_;
  Fetcher& fetcher_;
  Scheduler& scheduler_;
  PrefetchRunner& runner_;

  std::array<Shard, 64> shards_;

  Mutex mutex_;  // Taken after a shard's.
  // A model's files share one entry.
  Lru<std::shared_ptr<ReaderActivity>> readers_by_model_ FL_GUARDED_BY(mutex_);
};

}  // namespace feedline
