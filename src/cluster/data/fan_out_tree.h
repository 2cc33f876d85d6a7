// Spreads the load when many members want the same chunks at once. The owner serves the first two requesters,
// and refers each later one to an earlier one. So the requesters form a binary tree, and nobody sends the
// same bytes more than twice.
#pragma once

#include <string>
#include <vector>

#include "base/lru.h"
#include "base/mutex.h"
#include "cluster/placement/member.h"

namespace feedline::cluster {

/// Thread-safe.
class FanOutTree {
 public:
  static constexpr std::size_t kBranches = 2;

  /// After a pause this long, earlier requesters may have dropped the bytes and the owner is no longer busy,
  /// so a new tree begins.
  static constexpr Duration kTreeExpiresAfter = 3s;

  /// The root of the tree is the owner, or else the first requester, which then has to fetch the bytes.
  enum class TreeRoot : std::uint8_t { owner, first_requester };

  FanOutTree();

  /// Returns the member from which `requester` should get the bytes that `key` names, or 0 if `requester` is
  /// the root or a direct child of the owner.
  MemberId refer(const std::string& key, MemberId requester, TreeRoot root, Instant now);

 private:
  struct Tree {
    std::vector<MemberId> requesters;
    Instant last_request;
  };

  Mutex mutex_;
  Lru<Tree> trees_ FL_GUARDED_BY(mutex_);
};

}  // namespace feedline::cluster
