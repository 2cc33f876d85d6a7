// The part of EvictionPolicy that finds victims. A search visits every node, so its result is kept, and later
// calls only check that the next few candidates are still victims.
#include <algorithm>
#include <utility>

#include "disk_cache/eviction_policy.h"

namespace feedline {
namespace {

/// While no reuse interval is known, a folder is idle after this time.
constexpr Duration kMinIdleTime = 5s;

constexpr std::size_t kMaxVictims = 256;

/// A search keeps an eighth of the nodes as candidates, so each victim costs eight visits of a node.
constexpr std::size_t kNodesPerCandidate = 8;

/// A tree of up to this size is searched at each call.
constexpr std::size_t kCheapNodes = 1000;

/// A search that has found all the idle units there are is not repeated for this multiple of its own
/// duration. That bounds the processor time spent on searching.
constexpr int kSearchPauseFactor = 20;

/// Each prefetch and preload that runs has a filter of its own.
constexpr std::size_t kMaxKeptSearches = 16;

}  // namespace

std::vector<std::string> EvictionPolicy::victims(const VictimFilter& filter) {
  const MutexLock lock(search_mutex_);
  if (const std::uint64_t marks = idle_marks_;
      std::exchange(idle_marks_at_search_, marks) != marks || nodes_ <= kCheapNodes) {
    searches_.clear();
  }
  if (const auto kept = std::ranges::find(searches_, filter, &Search::filter); kept != searches_.end()) {
    searches_.splice(searches_.begin(), searches_, kept);
    if (std::vector<std::string> units = first_victims(*kept);
        !units.empty() || clock_.now() < kept->repeat_at) {
      return units;
    }
    searches_.pop_front();
  }
  if (searches_.size() == kMaxKeptSearches) {
    searches_.pop_back();
  }
  return first_victims(searches_.emplace_front(search(filter)));
}

EvictionPolicy::Search EvictionPolicy::search(const VictimFilter& filter) {
  ++search_count_;
  const Instant start = clock_.now();
  const WallTime now = clock_.wall_now();
  const std::size_t limit = std::max(kMaxVictims, nodes_ / kNodesPerCandidate);
  std::vector<Candidate> oldest;  // A heap, with the most recently used on top.
  for (NodeTable& table : tables_) {
    const MutexLock lock(table.mutex);
    for (const auto& [unit, node] : table.nodes) {
      const WallTime used_time = node.used_time;
      if ((oldest.size() == limit && used_time >= oldest.front().used_time) ||
          !is_victim(unit, node, filter, now)) {
        continue;
      }
      if (oldest.size() == limit) {
        std::ranges::pop_heap(oldest);
        oldest.pop_back();
      }
      oldest.push_back({.used_time = used_time, .unit = unit});
      std::ranges::push_heap(oldest);
    }
  }
  std::ranges::sort_heap(oldest);
  const bool may_repeat = oldest.size() == limit || filter.may_evict_active;
  return {.filter = filter,
          .candidates = {std::move_iterator(oldest.begin()), std::move_iterator(oldest.end())},
          .repeat_at = may_repeat ? start : start + (kSearchPauseFactor * (clock_.now() - start))};
}

std::vector<std::string> EvictionPolicy::first_victims(Search& found) {
  const WallTime now = clock_.wall_now();
  std::vector<std::string> units;
  for (auto next = found.candidates.begin(); next != found.candidates.end() && units.size() < kMaxVictims;) {
    bool is_valid = false;
    with_node(next->unit, [&](const TreeNode& node) {
      // A unit that was used since the search has lost its place in the order. It is still a victim if it was
      // among the very last.
      const bool is_in_order =
          node.used_time.load() == next->used_time || found.candidates.size() <= kMaxVictims;
      is_valid = is_in_order && is_victim(next->unit, node, found.filter, now);
    });
    if (is_valid) {
      units.push_back(next->unit);
    }
    next = is_valid ? std::next(next) : found.candidates.erase(next);
  }
  return units;
}

bool EvictionPolicy::is_victim(std::string_view unit, const TreeNode& node, const VictimFilter& filter,
                               WallTime now) const {
  const bool is_anothers = filter.spares_tenants && node.tenant != nullptr && node.tenant != filter.taker &&
                           node.tenant->is_active();
  return node.deferred_until <= now && (!is_anothers || node.tenant == filter.donor) &&
         std::ranges::any_of(node.sizes,
                             [&](const ShardBytes& size) { return size.shard.is_on(filter.disks); }) &&
         (filter.protected_prefix.empty() || !unit.starts_with(filter.protected_prefix)) &&
         std::cmp_greater_equal(elapsed(node.used_time, now), filter.unused_for.count()) &&
         (filter.may_evict_active ||
          idleness_of(node, now).*(is_anothers ? &Idleness::is_idle_by_time : &Idleness::is_idle));
}

EvictionPolicy::Idleness EvictionPolicy::idleness_of(const TreeNode& node, WallTime now) const {
  Idleness idleness{.missed_bytes = min_idle_bytes(), .time = kMinIdleTime.count()};
  if (&node != &root_) {
    idleness = idleness_of(*node.parent, now);
    idleness.is_idle_by_time =
        idleness.is_idle_by_time || node.is_marked_idle || elapsed(node.used_time, now) > idleness.time;
    idleness.is_idle =
        idleness.is_idle || idleness.is_idle_by_time || missed_since_use(node) > idleness.missed_bytes;
  }
  // A folder's children can't be reused more often than the folder itself.
  idleness.missed_bytes = std::max(idleness.missed_bytes, 2 * node.reuse_in_bytes.typical());
  idleness.time = std::max(idleness.time, 2 * node.reuse_in_time.typical());
  return idleness;
}

}  // namespace feedline
