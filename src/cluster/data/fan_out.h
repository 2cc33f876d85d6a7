// Spreads what many want at once. The owner serves the first two who ask, and refers each later one to an
// earlier one. So they form a binary tree, and nobody sends the same bytes more than twice.
#pragma once

#include <string>
#include <vector>

#include "base/lru.h"
#include "base/mutex.h"
#include "cluster/placement/member.h"

namespace feedline::cluster {

/// Thread-safe.
class FanOut {
 public:
  static constexpr std::size_t kBranches = 2;

  /// After such a pause those who asked may have let go of the bytes, and the owner is not busy with them.
  static constexpr Duration kTreeExpiresAfter = 3s;

  /// Who is at the top of the tree: the owner, or else the first to ask, who then has to fetch the bytes.
  enum class TreeRoot : std::uint8_t { owner, first_requester };

  FanOut();

  /// The member from which `taker` is to get the bytes that `key` names, or 0 if it is at the top or just
  /// beneath the owner.
  MemberId refer(const std::string& key, MemberId requester, TreeRoot root, Instant now);

 private:
  struct Tree {
    std::vector<MemberId> requesters;
    Instant last_request;
  };

  Mutex mutex_;
  Lru<Tree> trees_;  // Guarded by mutex_.
};

}  // namespace feedline::cluster
