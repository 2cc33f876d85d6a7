#include "cluster/data/fan_out_tree.h"

#include <algorithm>

namespace feedline::cluster {
namespace {

/// Far more than one owner starts within kTreeExpiresAfter.
constexpr std::uint64_t kMaxTrees = 4096;

}  // namespace

FanOutTree::FanOutTree() : trees_(kMaxTrees) {}

MemberId FanOutTree::refer(const std::string& key, MemberId requester, TreeRoot root, Instant now) {
  const MutexLock lock(mutex_);
  Tree* tree = trees_.find(key);
  if (tree == nullptr || now - tree->last_request > kTreeExpiresAfter) {
    tree = &trees_.put(key, {});
  }
  tree->last_request = now;
  // A repeated request gets the same position, so that no member waits for one of its descendants.
  const std::size_t position = std::ranges::find(tree->requesters, requester) - tree->requesters.begin();
  if (position == tree->requesters.size()) {
    tree->requesters.push_back(requester);
  }
  const std::size_t unreferred = root == TreeRoot::owner ? kBranches : 1;
  return position < unreferred ? 0 : tree->requesters[(position - unreferred) / kBranches];
}

}  // namespace feedline::cluster
