// Prefetches within large files.
//
// A sequential reader gets readahead, in a window that grows while it has to wait, and that goes on into the
// next shard of a model or of a ShardSeries. The chunks within its share of the PrefetchBuffer wait for it
// there, and the others in the disk cache. If that is slow or full, readahead keeps to the share.
//
// A reader that seeks often gets the whole file, as fast as its GuessScore allows. A reader that goes past
// the header of a model's weights gets the whole file too, and the model's other files.
#pragma once

#include <array>

#include "base/lru.h"
#include "base/mutex.h"
#include "metadata/catalog.h"
#include "prefetch/guess_score.h"
#include "prefetch/prefetch_runner.h"
#include "prefetch/sequential_stream.h"
#include "prefetch/shard_series.h"

namespace feedline {

/// Thread-safe. The scheduler must be stopped before this is destroyed.
class LargeFilePrefetcher {
 public:
  /// A read that has missed holds this while it waits for its chunk.
  using Wait = std::shared_ptr<void>;

  /// No file above `root` is prefetched.
  LargeFilePrefetcher(std::string root, Catalog& catalog, Fetcher& fetcher, Scheduler& scheduler,
                      PrefetchRunner& runner);

  /// The read lies within one chunk.
  Wait record_read(const Object& object, std::uint64_t offset, std::uint64_t length, bool missed);

 private:
  /// Those of one file, or of all the shards of a model.
  struct Readers : ReaderActivity {
    using ReaderActivity::ReaderActivity;

    std::optional<Object> shard_after(const Object& object);

    // These are about the readers that go through a file from its start.
    std::atomic<unsigned> sequential_waits = 0;
    std::atomic<Instant> last_sequential_read;

    Mutex mutex;
    std::vector<Object> shards FL_GUARDED_BY(mutex);  // By name. Empty until they have been listed.
  };

  /// The mutex of the file's shard guards all that isn't atomic.
  struct TrackedFile {
    // These four never change, so they may be read without the mutex.
    bool is_weights = false;
    std::shared_ptr<Readers> readers;
    std::optional<NumberedName> numbered;
    std::shared_ptr<ShardSeries> series;  // Null unless the file is numbered, and is no weights.

    std::vector<SequentialStream> streams;  // The most recently used is last.
    std::uint64_t jumps = 0;
    std::uint64_t chunks_read = 0;
    std::atomic<int> queued_requests = 0;  // Of readahead. A request may start before it is counted.
    std::atomic<Instant> last_wait;        // When one began or ended.
    std::atomic<Instant> last_no_room;     // When readahead found the disk cache full.
    PrefetchBuffer::ReaderMark reader;     // Of the streams that have none of their own.
    GuessScore score;
    bool has_started = false;  // A reader has read its first chunk, and not yet its last.
    bool has_sought_next = false;
    std::optional<Object> next_in_series;
  };
  using FilePtr = std::shared_ptr<TrackedFile>;

  /// Readers of different files seldom share a lock.
  struct Shard {
    Shard();
    Mutex mutex;
    Lru<FilePtr> files FL_GUARDED_BY(mutex);
  };

  Shard& shard_of(const std::string& id);
  FilePtr file_for(Shard& shard, const Object& object, const std::string& id) FL_REQUIRES(shard.mutex);
  static SequentialStream& advance_stream(const Object& object, TrackedFile& file, std::uint64_t chunk);
  static bool follow_series(const Object& object, TrackedFile& file, ByteRange range);
  void count_reader(const Object& object, TrackedFile& file, SequentialStream& stream);
  Wait begin_wait(const FilePtr& file, bool is_sequential);

  /// How far ahead of a reader its chunks wait in the prefetch buffer.
  [[nodiscard]] std::uint64_t buffered_chunks() const;
  bool is_read_soon(const Object& object, std::uint64_t chunk);
  [[nodiscard]] std::uint64_t chunks_per_request() const;

  /// Requests up to `window` chunks, and returns how many of them lie beyond the file's end.
  std::uint64_t read_ahead(const Object& object, const FilePtr& file, SequentialStream& stream,
                           std::uint64_t window);
  std::optional<Object> next_in_series(const Object& object, const FilePtr& file);
  void read_ahead_in_next_shard(const Object& next, std::uint64_t chunks, std::uint64_t window);

  // These are in large_file_guesses.cpp.
  void prefetch_random_file(const Object& object, std::uint64_t chunk, const FilePtr& file);
  void prefetch_model(const Object& object, std::uint64_t chunk, const std::shared_ptr<Readers>& readers);
  void start_guess(const Object& object, const std::shared_ptr<Readers>& readers,
                   PrefetchRunner::PrefetchTask task, std::function<bool()> is_ahead);
  static std::string model_of(const Object& object);

  /// A reader that has read within this time is doing nothing else.
  static constexpr Duration kBusyReaderInterval = 50ms;

  const std::string root_;
  Catalog& catalog_;
  Fetcher& fetcher_;
  Scheduler& scheduler_;
  PrefetchRunner& runner_;

  std::array<Shard, 64> shards_;

  Mutex mutex_;  // Taken after a shard's.
  // A model's files share one entry.
  Lru<std::shared_ptr<Readers>> readers_by_model_ FL_GUARDED_BY(mutex_);
  Lru<std::shared_ptr<ShardSeries>> series_by_pattern_ FL_GUARDED_BY(mutex_);
};

}  // namespace feedline
