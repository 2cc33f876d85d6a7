#include "disk_cache/eviction_policy.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "base/units.h"

namespace feedline {
namespace {

/// While no reuse interval is known, a folder is idle after this time, or after 1/64 of the cache (up to 4
/// MiB) has been missed elsewhere. Both are short, since only a full cache evicts, and it evicts the oldest
/// first.
constexpr Duration kMinIdleTime = 5s;
constexpr std::uint64_t kMinIdleBytesShare = 64;
constexpr std::uint64_t kMinIdleBytesCap = 4 * kMiB;

/// Reuse intervals longer than this multiple of the capacity are ignored. The cache could hold only a small
/// part of such a dataset, which is not worth refusing new data for.
constexpr std::uint64_t kMaxCycleInCapacities = 8;

/// A node stays after its bytes are evicted, so that its reuse interval is learned if it is read again. Empty
/// nodes are pruned once there are about this many.
constexpr std::size_t kSpareNodes = 50'000;

constexpr std::size_t kMaxVictims = 256;

/// In a tree with more than kCheapNodes, a search that finds no victim is not repeated for this multiple of
/// its own duration. That bounds the processor time spent on searching.
constexpr int kSearchPauseFactor = 50;
constexpr std::size_t kCheapNodes = 1000;

std::uint64_t elapsed(WallTime from, WallTime to) {
  return std::max(to - from, Duration(0)).count();
}

}  // namespace

struct EvictionPolicy::Candidates {
  const VictimFilter& filter;
  WallTime now;
  std::string path;  // Of the node that is being visited.
  std::multimap<WallTime, std::string> oldest;
};

void EvictionPolicy::ReuseInterval::record(std::uint64_t interval) {
  recent_ = {std::max(recent_[0], interval), std::max(recent_[1], std::min(recent_[0], interval))};
}

void EvictionPolicy::ReuseInterval::age() {
  earlier_ = std::exchange(recent_, {});
}

std::uint64_t EvictionPolicy::ReuseInterval::typical() const {
  return std::max({recent_[1], earlier_[1], std::min(recent_[0], earlier_[0])});
}

EvictionPolicy::EvictionPolicy(std::uint64_t capacity, const Clock& clock)
    : capacity_(capacity),
      min_idle_bytes_(std::min(capacity / kMinIdleBytesShare, kMinIdleBytesCap)),
      clock_(clock),
      prune_at_(kSpareNodes) {}

void EvictionPolicy::record_read(std::string_view unit, std::uint64_t missed_bytes) {
  const WallTime now = clock_.wall_now();
  const MutexLock lock(mutex_);
  touch(unit, true, now);
  missed_bytes_ += missed_bytes;
}

void EvictionPolicy::record_size(std::string_view unit, std::uint64_t bytes, WallTime time) {
  const MutexLock lock(mutex_);
  TreeNode* node = find(unit);
  if (node == nullptr || bytes > node->bytes) {
    node = &touch(unit, false, time);
  }
  node->bytes = bytes;
  node->deferred_until = {};
}

void EvictionPolicy::mark_idle(std::string_view folder) {
  const MutexLock lock(mutex_);
  if (TreeNode* node = find(folder.substr(0, folder.size() - 1))) {
    node->is_marked_idle = true;
  }
  next_search_ = {};
}

void EvictionPolicy::defer(std::string_view unit, WallTime until) {
  const MutexLock lock(mutex_);
  if (TreeNode* node = find(unit)) {
    node->deferred_until = until;
  }
}

std::vector<std::string> EvictionPolicy::victims(const VictimFilter& filter) {
  const MutexLock lock(mutex_);
  const Instant start = clock_.now();
  if (start < next_search_ && !filter.may_evict_active) {
    return {};
  }
  Candidates candidates{.filter = filter, .now = clock_.wall_now()};
  collect(root_, filter.may_evict_active, {.missed_bytes = min_idle_bytes_, .time = kMinIdleTime.count()},
          candidates);
  auto units =
      candidates.oldest | std::views::values | std::views::as_rvalue | std::ranges::to<std::vector>();

  if (units.empty() && nodes_ > kCheapNodes && filter.unused_for == 0s) {
    next_search_ = start + kSearchPauseFactor * (clock_.now() - start);
  }
  return units;
}

void EvictionPolicy::for_each(const std::function<void(const std::string&, std::uint64_t)>& visit) {
  const auto descend = [&](this const auto& self, const TreeNode& node, const std::string& prefix) -> void {
    for (const auto& [name, child] : node.children) {
      if (child.bytes > 0) {
        visit(prefix + name, child.bytes);
      }
      if (!child.children.empty()) {
        self(child, prefix + name + '/');
      }
    }
  };
  const MutexLock lock(mutex_);
  descend(root_, "");
}

EvictionPolicy::TreeNode& EvictionPolicy::touch(std::string_view unit, bool is_read, WallTime now) {
  if (nodes_ > prune_at_) {
    nodes_ = prune(root_);
    prune_at_ = (2 * nodes_) + kSpareNodes;
  }
  TreeNode* node = &root_;
  for (const std::string_view name : split(unit, '/')) {
    auto child = node->children.find(name);
    if (child == node->children.end()) {
      child = node->children.emplace(name, TreeNode()).first;
      ++nodes_;
    } else if (is_read) {
      record_reuse(*node, child->second, now);
    }
    node = &child->second;
    node->missed_bytes_at_use = missed_bytes_;
    node->used_time = std::max(node->used_time, now);
    node->is_marked_idle = false;
  }
  return *node;
}

void EvictionPolicy::record_reuse(TreeNode& parent, const TreeNode& child, WallTime now) const {
  const std::uint64_t interval = missed_bytes_ - child.missed_bytes_at_use;
  if (interval > kMaxCycleInCapacities * capacity_) {
    return;
  }
  if (missed_bytes_ > parent.intervals_age_at) {
    parent.intervals_age_at =
        missed_bytes_ + (2 * std::max(parent.reuse_in_bytes.typical(), min_idle_bytes_));
    parent.reuse_in_bytes.age();
    parent.reuse_in_time.age();
  }
  parent.reuse_in_bytes.record(interval);
  parent.reuse_in_time.record(elapsed(child.used_time, now));
  // Remember an unusually long interval for long enough that a second one can confirm it.
  parent.intervals_age_at = std::max(
      parent.intervals_age_at, interval > 2 * parent.reuse_in_bytes.typical() ? missed_bytes_ + interval : 0);
}

EvictionPolicy::TreeNode* EvictionPolicy::find(std::string_view path) {
  TreeNode* node = &root_;
  for (const std::string_view name : split(path, '/')) {
    const auto child = node->children.find(name);
    if (child == node->children.end()) {
      return nullptr;
    }
    node = &child->second;
  }
  return node;
}

void EvictionPolicy::collect(const TreeNode& node, bool idle, IdleThresholds thresholds,
                             Candidates& candidates) const {
  // A folder's children can't be reused more often than the folder itself.
  thresholds.missed_bytes = std::max(thresholds.missed_bytes, 2 * node.reuse_in_bytes.typical());
  thresholds.time = std::max(thresholds.time, 2 * node.reuse_in_time.typical());
  const std::size_t length = candidates.path.size();
  for (const auto& [name, child] : node.children) {
    candidates.path.replace(length, std::string::npos, name);
    const bool child_idle = idle || child.is_marked_idle ||
                            missed_bytes_ - child.missed_bytes_at_use > thresholds.missed_bytes ||
                            elapsed(child.used_time, candidates.now) > thresholds.time;
    if (!candidates.filter.protected_prefix.empty() &&
        candidates.path.starts_with(candidates.filter.protected_prefix)) {
      continue;
    }
    if (child_idle && child.bytes > 0 && child.deferred_until <= candidates.now &&
        std::cmp_greater_equal(elapsed(child.used_time, candidates.now),
                               candidates.filter.unused_for.count())) {
      candidates.oldest.emplace(child.used_time, candidates.path);
      if (candidates.oldest.size() > kMaxVictims) {
        candidates.oldest.erase(std::prev(candidates.oldest.end()));
      }
    }
    candidates.path += '/';
    collect(child, child_idle, thresholds, candidates);
  }
}

std::size_t EvictionPolicy::prune(TreeNode& node) {
  std::size_t remaining = 0;
  for (auto child = node.children.begin(); child != node.children.end();) {
    const std::size_t beneath = prune(child->second);
    if (beneath == 0 && child->second.bytes == 0) {
      child = node.children.erase(child);
    } else {
      remaining += 1 + beneath;
      ++child;
    }
  }
  return remaining;
}

}  // namespace feedline
