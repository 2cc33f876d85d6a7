// When to read ahead, and how far. The prefetchers of a source's files and the reader of volumes share it.
#pragma once

#include "core/object.h"

namespace feedline {

/// Reading this many small files counts as the start of an epoch. It is more than a person opens by hand, and
/// half of a loader's first batch.
inline constexpr std::uint64_t kFilesOfAnEpoch = 16;

/// A larger file is not a sample of a dataset, and gets only readahead.
inline constexpr std::uint64_t kMaxSampleBytes = 16 * kMiB;

/// It takes this many chunks to tell a sequential reader from one that reads only a header, which takes a
/// chunk or two.
inline constexpr std::uint64_t kChunksBeforeReadahead = 3;

/// A readahead window grows by this many chunks for each that is read.
inline constexpr std::uint64_t kReadaheadGrowth = 6;

/// One reader may fill the source's `request_window`, in which a chunk counts as about one request, and a
/// quarter more lets that window grow.
constexpr std::uint64_t max_readahead_window(unsigned request_window = 0) {
  constexpr std::uint64_t kMinLimit = 256;
  return std::max<std::uint64_t>(request_window + (request_window / 4), kMinLimit);
}

/// How many chunks to prefetch ahead of a reader that has read `chunks_read` of a file in sequence.
constexpr std::uint64_t readahead_window(std::uint64_t chunks_read,
                                         std::uint64_t limit = max_readahead_window()) {
  return std::min(kReadaheadGrowth * chunks_read, limit);
}

}  // namespace feedline
