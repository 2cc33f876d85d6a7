#pragma once

#include "metadata/tree_walker.h"
#include "prefetch/prefetch_runner.h"
#include "support/read_path.h"

namespace feedline {

/// Adds to a ReadPath what the prefetchers need. A fixture that owns a prefetcher must call `stop` in its
/// destructor.
struct PrefetchPath : ReadPath {
  PrefetchPath() = default;
  PrefetchPath(PrefetchPath&&) = delete;
  ~PrefetchPath() { stop(); }

  void stop() {
    scheduler.stop();
    runner.join();
  }

  /// Waits for all prefetches to end, and returns the reads that they made.
  Reads prefetched() {
    runner.join();
    drain();
    return source.take_reads();
  }

  const std::unique_ptr<ListingCache> listings = must(ListingCache::open(
      {.path = scratch.path() + "/listings.db", .memory_bytes = 8 * kMiB, .disk_bytes = 8 * kMiB}));
  Catalog catalog{{.identity = identity}, retrying_source, scheduler, *listings};
  TreeWalker walker{catalog, scheduler};
  PrefetchRunner runner{fetcher, scheduler, clock};
};

}  // namespace feedline
