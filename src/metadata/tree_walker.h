// Prefetches listings for tree walks, which visit one folder at a time and would otherwise wait for each.
//
// Each visit of a folder earns credit, and each prefetched listing spends some. So a walk is soon served by
// many concurrent requests, while a look at one folder costs one request. A walk that is known to cover the
// whole tree starts with full credit. Where sibling folders are
// small, one recursive request lists many of them.
#pragma once

#include <deque>
#include <vector>

#include "base/lru.h"
#include "base/mutex.h"
#include "metadata/catalog.h"

namespace feedline {

/// Thread-safe. The scheduler must be stopped before this is destroyed.
class TreeWalker {
 public:
  TreeWalker(Catalog& catalog, Scheduler& scheduler);

  /// Lists a folder for someone who may be walking the tree.
  Result<TimedListing> visit(const std::string& prefix, const Cancel& cancel);

  /// Like `visit`, for a reader that continues after `position`. Past the start, it gets the cached listing,
  /// however old.
  Result<TimedListing> visit_after(const std::string& prefix, std::uint64_t position, const Cancel& cancel);

  /// Like `visit`, for a caller that needs all entries at once.
  Result<ListingPage> visit_and_read(const std::string& prefix, const Cancel& cancel);

  /// Receives a file or a link, and its folder. An error ends the walk.
  using Visitor = std::function<Result<>(const std::string& prefix, const ListingEntry& entry)>;

  /// Receives the error of a folder that can't be listed. It returns an error to end the walk, or success to
  /// go on.
  using OnError = std::function<Result<>(Error error)>;

  /// A `speculative` walk may well end early, and nobody waits for it.
  enum class Purpose : std::uint8_t { whole_tree, speculative };

  Result<> walk(const std::string& prefix, const Visitor& visitor, const OnError& on_error,
                const Cancel& cancel, Purpose purpose = Purpose::whole_tree) {
    return walk_all({prefix}, visitor, on_error, cancel, purpose);
  }

  /// Walks several trees. Their prefixes are in ascending order.
  Result<> walk_all(const std::vector<std::string>& prefixes, const Visitor& visitor, const OnError& on_error,
                    const Cancel& cancel, Purpose purpose = Purpose::whole_tree);

 private:
  /// The subfolders of one folder. mutex_ guards them once they are in frontier_.
  struct Siblings {
    std::vector<std::string> waiting;  // Prefixes. The next is last.
    std::uint64_t started = 0;
    std::uint64_t listed = 0;
    std::uint64_t entries = 0;  // The total in the subfolders that were listed.
  };

  /// A folder that a walk has entered.
  struct WalkedFolder {
    std::string prefix;
    std::optional<std::uint64_t> read_until = 0;  // A position. Nothing once all entries have been read.
    std::vector<std::string> subfolders;          // Prefixes that are yet to be walked. The next is last.
  };

  Result<> walk_folders(std::vector<std::string> prefixes, const Visitor& visitor, const OnError& on_error,
                        const Cancel& cancel);

  /// Visits the folder's next files, until it has ended or a batch of its subfolders has been collected.
  Result<> read_more(WalkedFolder& folder, const Visitor& visitor, const OnError& on_error,
                     const Cancel& cancel);

  void earn_credit();

  /// Adds the subfolders in a listing to frontier_, once for each walk.
  void discover(const std::string& prefix, const Listing& listing);
  void add_to_frontier(std::vector<std::string> prefixes);
  void spend_credit();
  void prefetch_batch(const std::shared_ptr<Siblings>& siblings, const std::vector<std::string>& batch);

  Catalog& catalog_;
  Scheduler& scheduler_;

  Mutex mutex_;
  std::deque<std::shared_ptr<Siblings>> frontier_ FL_GUARDED_BY(mutex_);  // The newest is last.
  Lru<bool> discovered_ FL_GUARDED_BY(mutex_);
  Instant last_visit_ FL_GUARDED_BY(mutex_);
  unsigned visits_ FL_GUARDED_BY(mutex_) = 0;                // In the current walk.
  unsigned visiting_ FL_GUARDED_BY(mutex_) = 0;              // Calls of `visit` in progress.
  unsigned whole_walks_ FL_GUARDED_BY(mutex_) = 0;           // Calls of `walk` for a whole tree in progress.
  bool has_whole_walk_begun_ FL_GUARDED_BY(mutex_) = false;  // Its first visit has yet to earn full credit.
  std::uint64_t credit_ FL_GUARDED_BY(mutex_) = 0;
  std::size_t waiting_ FL_GUARDED_BY(mutex_) = 0;  // Folders in frontier_.
  unsigned running_ FL_GUARDED_BY(mutex_) = 0;     // Prefetch jobs.
};

}  // namespace feedline
