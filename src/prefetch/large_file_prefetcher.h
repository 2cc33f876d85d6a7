// Reads ahead in large files.
//
// A reader that goes straight on gets a window ahead of it, which grows with the distance it has come. One
// that jumps about gets the whole file. So does one that reads past the header of a model's weights, and it
// gets the model's other shards too.
#pragma once

#include "base/lru.h"
#include "base/mutex.h"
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
  /// One reader's way through a file.
  struct SequentialStream {
    std::uint64_t head = 0;
    std::uint64_t length = 1;
    std::uint64_t requested_until = 0;
  };

  struct TrackedFile {
    std::vector<SequentialStream> streams;  // The newest is last.
    std::uint64_t jumps = 0;
    std::uint64_t chunks_read = 0;
    Instant last_miss;
    std::atomic<bool> overflows = false;  // The store had no room for the last of its chunks.
    std::shared_ptr<ReaderActivity> readers;
  };

  std::shared_ptr<TrackedFile> file_for(const Object& object);
  static SequentialStream& advance_stream(TrackedFile& file, std::uint64_t chunk);
  void read_ahead(const Object& object, const std::shared_ptr<TrackedFile>& file, SequentialStream& stream);
  void prefetch_whole_file(const Object& object, std::uint64_t chunk,
                           const std::shared_ptr<ReaderActivity>& readers);

  Catalog& catalog_;
  Fetcher& fetcher_;
  Scheduler& scheduler_;
  PrefetchRunner& runner_;

  Mutex mutex_;  // Guards the below, and all that they hold.
  Lru<std::shared_ptr<TrackedFile>> files_;
  Lru<std::shared_ptr<ReaderActivity>> readers_by_model_;  // The shards of a model have one together.
};

}  // namespace feedline
