// Prefetches files in the order of an access hint, in a bounded window ahead of the reader.
//
// While the disk cache has room, the files go there and stay. Otherwise they wait in the overflow cache until
// they have been read. So a dataset of any size streams through, and the part that is cached stays for the
// next epoch.
#pragma once

#include "metadata/catalog.h"
#include "prefetch/access_hint.h"
#include "read/bulk_fetch.h"

namespace feedline {

/// What the prefetch of an access hint needs of a view. All of it must outlive the scheduler's jobs.
struct HintContext {
  const std::string& origin;
  const std::string& root;  ///< The prefix to which the paths are relative.
  Catalog& catalog;
  Fetcher& fetcher;
  Scheduler& scheduler;
  AccessHints& hints;
  const Clock& clock;
  std::uint64_t overflow_bytes;  ///< The overflow cache's memory for unread chunks, which all hints share.
};

/// Returns when the reader has passed the last path, or has been idle for an hour. A path that is missing or
/// can't be read is skipped: the reader will meet the error itself.
Result<> prefetch_in_order(const HintContext& context, std::span<const std::string> paths,
                           const Cancel& cancel);

}  // namespace feedline
