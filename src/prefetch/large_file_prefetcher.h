// Prefetches within large files.
//
// A sequential reader gets readahead, in a window that grows with the distance it has read. A reader that
// seeks often gets the whole file. So does a reader that goes past the header of a model's weights, and it
// also gets the model's other shards.
#pragma once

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

  /// The prefetcher's mutex_ guards all but `overflows`.
  struct TrackedFile {
    std::vector<SequentialStream> streams;  // The most recently used is last.
    std::uint64_t jumps = 0;
    std::uint64_t chunks_read = 0;
    Instant last_miss;
    std::atomic<bool> overflows = false;  // The disk cache had no room for the last readahead.
    std::shared_ptr<ReaderActivity> readers;
  };

  std::shared_ptr<TrackedFile> file_for(const Object& object) FL_REQUIRES(mutex_);
  SequentialStream& advance_stream(TrackedFile& file, std::uint64_t chunk) FL_REQUIRES(mutex_);
  void read_ahead(const Object& object, const std::shared_ptr<TrackedFile>& file, SequentialStream& stream)
      FL_REQUIRES(mutex_);
  void prefetch_whole_file(const Object& object, std::uint64_t chunk,
                           const std::shared_ptr<ReaderActivity>& readers);

  Catalog& catalog_;
  Fetcher& fetcher_;
  Scheduler& scheduler_;
  PrefetchRunner& runner_;

  Mutex mutex_;
  Lru<std::shared_ptr<TrackedFile>> files_ FL_GUARDED_BY(mutex_);
  // A model's shards share one entry.
  Lru<std::shared_ptr<ReaderActivity>> readers_by_model_ FL_GUARDED_BY(mutex_);
};

}  // namespace feedline
