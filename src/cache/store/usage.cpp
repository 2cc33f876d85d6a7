#include "cache/store/usage.h"

#include <algorithm>
#include <utility>

#include "base/units.h"

namespace feedline {
namespace {

/// With no pattern known, a folder is idle after this time, or after 1/64 of the cache (up to 4 MiB) has
/// been missed elsewhere. Both are short, since only a full cache evicts, and it takes the oldest first.
constexpr Duration kLeastTime = 5s;
constexpr std::uint64_t kLeastWaitShare = 64;
constexpr std::uint64_t kMaxLeastWait = 4 * kMiB;

/// Holding a share of a cycle that is so many times the cache isn't worth keeping newcomers out.
constexpr std::uint64_t kLongestCycle = 8;

/// Nodes outlive their bytes, to learn from their return, until there are this many more than needed.
constexpr std::size_t kSpareNodes = 50'000;

constexpr std::size_t kMaxVictims = 256;

/// Searches that find nothing take no more than this share of the time.
constexpr int kSearchDuty = 50;

std::uint64_t elapsed(WallTime from, WallTime to) {
  return std::max(to - from, Duration(0)).count();
}

}  // namespace

struct Usage::Harvest {
  const Search& search;
  WallTime now;
  std::string path;
  std::multimap<WallTime, std::string> oldest;
};

void Usage::Pattern::learn(std::uint64_t wait) {
  recent_ = {std::max(recent_[0], wait), std::max(recent_[1], std::min(recent_[0], wait))};
}

void Usage::Pattern::age() {
  earlier_ = std::exchange(recent_, {});
}

std::uint64_t Usage::Pattern::wait() const {
  return std::max({recent_[1], earlier_[1], std::min(recent_[0], earlier_[0])});
}

Usage::Usage(std::uint64_t capacity)
    : capacity_(capacity),
      least_wait_(std::min(capacity / kLeastWaitShare, kMaxLeastWait)),
      prune_at_(kSpareNodes) {}

void Usage::note_read(std::string_view group, std::uint64_t missed_bytes, WallTime now) {
  const MutexLock lock(mutex_);
  use(group, true, now);
  clock_ += missed_bytes;
}

void Usage::note_size(std::string_view group, std::uint64_t bytes, WallTime now) {
  const MutexLock lock(mutex_);
  Node* node = find(group);
  if (node == nullptr || bytes > node->bytes) {
    node = &use(group, false, now);
  }
  node->bytes = bytes;
  node->shelved_until = {};
}

void Usage::retire(std::string_view folder) {
  const MutexLock lock(mutex_);
  if (Node* node = find(folder.substr(0, folder.size() - 1))) {
    node->retired = true;
  }
  next_search_ = {};
}

void Usage::shelve(std::string_view group, WallTime until) {
  const MutexLock lock(mutex_);
  if (Node* node = find(group)) {
    node->shelved_until = until;
  }
}

std::vector<std::string> Usage::victims(const Search& search, WallTime now) {
  const MutexLock lock(mutex_);
  const Instant start = SteadyClock::now();
  if (start < next_search_ && !search.even_busy) {
    return {};
  }
  Harvest harvest{.search = search, .now = now};
  collect(root_, search.even_busy, {.clock = least_wait_, .time = kLeastTime.count()}, harvest);
  std::vector<std::string> groups;
  for (auto& [time, group] : harvest.oldest) {
    groups.push_back(std::move(group));
  }
  constexpr std::size_t kCheapNodes = 1000;
  if (groups.empty() && nodes_ > kCheapNodes && search.unused_for == 0s) {
    next_search_ = start + kSearchDuty * (SteadyClock::now() - start);
  }
  return groups;
}

void Usage::for_each(const std::function<void(const std::string&, std::uint64_t)>& visit) {
  const auto descend = [&](this const auto& self, const Node& node, const std::string& prefix) -> void {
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

Usage::Node& Usage::use(std::string_view group, bool learn, WallTime now) {
  if (nodes_ > prune_at_) {
    nodes_ = prune(root_);
    prune_at_ = (2 * nodes_) + kSpareNodes;
  }
  Node* node = &root_;
  for (const std::string_view name : split(group, '/')) {
    auto child = node->children.find(name);
    if (child == node->children.end()) {
      child = node->children.emplace(name, Node()).first;
      ++nodes_;
    } else if (learn) {
      learn_from(*node, child->second, now);
    }
    node = &child->second;
    node->used_clock = clock_;
    node->used_time = std::max(node->used_time, now);
    node->retired = false;
  }
  return *node;
}

void Usage::learn_from(Node& parent, const Node& child, WallTime now) const {
  const std::uint64_t wait = clock_ - child.used_clock;
  if (wait > kLongestCycle * capacity_) {
    return;
  }
  if (clock_ > parent.patterns_age_at) {
    parent.patterns_age_at = clock_ + (2 * std::max(parent.clock_pattern.wait(), least_wait_));
    parent.clock_pattern.age();
    parent.time_pattern.age();
  }
  parent.clock_pattern.learn(wait);
  parent.time_pattern.learn(elapsed(child.used_time, now));
  // A long wait is remembered for long enough to meet its like.
  parent.patterns_age_at =
      std::max(parent.patterns_age_at, wait > 2 * parent.clock_pattern.wait() ? clock_ + wait : 0);
}

Usage::Node* Usage::find(std::string_view path) {
  Node* node = &root_;
  for (const std::string_view name : split(path, '/')) {
    const auto child = node->children.find(name);
    if (child == node->children.end()) {
      return nullptr;
    }
    node = &child->second;
  }
  return node;
}

void Usage::collect(const Node& node, bool idle, Limits limits, Harvest& harvest) const {
  // A folder's children can't be expected more often than the folder itself.
  limits.clock = std::max(limits.clock, 2 * node.clock_pattern.wait());
  limits.time = std::max(limits.time, 2 * node.time_pattern.wait());
  const std::size_t length = harvest.path.size();
  for (const auto& [name, child] : node.children) {
    harvest.path.replace(length, std::string::npos, name);
    const bool child_idle = idle || child.retired || clock_ - child.used_clock > limits.clock ||
                            elapsed(child.used_time, harvest.now) > limits.time;
    if (!harvest.search.spared.empty() && harvest.path.starts_with(harvest.search.spared)) {
      continue;
    }
    if (child_idle && child.bytes > 0 && child.shelved_until <= harvest.now &&
        std::cmp_greater_equal(elapsed(child.used_time, harvest.now), harvest.search.unused_for.count())) {
      harvest.oldest.emplace(child.used_time, harvest.path);
      if (harvest.oldest.size() > kMaxVictims) {
        harvest.oldest.erase(std::prev(harvest.oldest.end()));
      }
    }
    harvest.path += '/';
    collect(child, child_idle, limits, harvest);
  }
}

std::size_t Usage::prune(Node& node) {
  std::size_t kept = 0;
  for (auto child = node.children.begin(); child != node.children.end();) {
    const std::size_t beneath = prune(child->second);
    if (beneath == 0 && child->second.bytes == 0) {
      child = node.children.erase(child);
    } else {
      kept += 1 + beneath;
      ++child;
    }
  }
  return kept;
}

}  // namespace feedline
