// The eviction policy: it decides which cached bytes are idle, and so may be evicted.
//
// Least-recently-used is the worst rule for a dataset that is read in epochs, because the bytes that were
// used longest ago are the next to be needed. So nothing is evicted for its age alone. Folders form a tree,
// and each folder learns its children's reuse interval: how long they usually wait for their next use. A
// child is idle, with all beneath it, once it has been unused for twice that interval. While nothing is idle,
// a full cache admits nothing new.
//
// Intervals are measured in two ways: in time, and in the bytes that the cache has missed meanwhile.
//
// A unit belongs to the tenant that has used it last. Of the other active tenants, a tenant evicts only from
// the one with the most bytes, and only while it has fewer itself. That tenant's bytes are then idle by time
// alone, since the misses of a scan say nothing about them.
//
// The tree has no lock of its own. Its nodes lie in hash tables with a lock each, and point to their parents,
// which outlive them. A read locks its unit's table and updates the folders above through atomics. Two reads
// may then overwrite each other's update, which only loses one sample.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <deque>
#include <functional>
#include <list>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/clock.h"
#include "base/mutex.h"
#include "disk_cache/shard_id.h"
#include "disk_cache/tenant_accounts.h"

namespace feedline {

/// An eviction unit is named by a path, with slashes between its parts. Thread-safe.
class EvictionPolicy {
 public:
  explicit EvictionPolicy(std::uint64_t capacity, const Clock& clock = real_clock());
  void set_capacity(std::uint64_t capacity) { capacity_ = capacity; }

  /// A reader used the unit, and `missed_bytes` of what it read were not cached.
  void record_read(std::string_view unit, std::uint64_t missed_bytes, TenantAccount* tenant = nullptr);

  /// The tenant has had bytes of the unit fetched.
  void record_tenant(std::string_view unit, TenantAccount& tenant);

  /// `shard` holds `bytes` of the unit as of `time`. Growth counts as a use, but not towards the reuse
  /// interval.
  void record_size(std::string_view unit, ShardId shard, std::uint64_t bytes, WallTime time);

  /// Makes a folder idle until it is read again. `folder` ends in a slash.
  void mark_idle(std::string_view folder);

  /// Leaves the unit out of `victims` before `until`, or until its size is recorded again.
  void defer(std::string_view unit, WallTime until);

  struct VictimFilter {
    std::string protected_prefix;   ///< If not empty, units with this prefix are left out.
    bool may_evict_active = false;  ///< Otherwise only idle units are returned.
    Duration unused_for = 0s;       ///< Units that were used more recently are left out.
    DiskMask disks = kAllDisks;     ///< Units with no bytes on these are left out.

    /// If set, the units of all active tenants but these two are left out.
    bool spares_tenants = false;
    const TenantAccount* taker = nullptr;
    const TenantAccount* donor = nullptr;

    bool operator==(const VictimFilter&) const = default;
  };

  /// Some units to evict, the least recently used first. In a large tree, one search serves many calls.
  std::vector<std::string> victims(const VictimFilter& filter);

  /// The shards that hold bytes of the unit. The one with the most comes first, so that evicting in this
  /// order takes from all disks alike.
  std::vector<ShardId> shards_of(std::string_view unit);

  /// Calls `visit` for each unit that holds bytes, in no order. The visitor must not use this object.
  void for_each(const std::function<void(const std::string& unit, std::uint64_t bytes)>& visit);
  std::vector<std::string> units_in(ShardId shard);

  /// Forgets the nodes that hold no bytes, if there are many. Calls must not overlap.
  void prune();

  /// How often the whole tree has been searched for victims.
  [[nodiscard]] std::uint64_t searches() const { return search_count_; }

 private:
  /// Estimates a reuse interval as the second longest of the recent ones: one long interval is chance, and
  /// two are a pattern.
  class ReuseInterval {
   public:
    void record(std::uint64_t interval);
    void age();  ///< Makes the recent intervals the earlier ones, and forgets those.
    [[nodiscard]] std::uint64_t typical() const;

   private:
    std::array<std::atomic<std::uint64_t>, 2> recent_{};  // The longest first.
    std::array<std::atomic<std::uint64_t>, 2> earlier_{};
  };

  struct ShardBytes {
    ShardId shard;
    std::uint64_t bytes;
  };

  struct TreeNode {
    TreeNode* parent = nullptr;
    std::atomic<std::uint32_t> children = 0;  // Grows only under the lock of this node's table.
    std::atomic<bool> is_marked_idle = false;
    std::atomic<std::uint64_t> missed_bytes_at_use = 0;
    std::atomic<WallTime> used_time;
    ReuseInterval reuse_in_bytes;  // The reuse intervals of this node's children.
    ReuseInterval reuse_in_time;
    std::atomic<std::uint64_t> intervals_age_at = 0;  // The value of missed_bytes_ at which they age next.

    // The lock of the node's table guards these three.
    std::vector<ShardBytes> sizes;
    WallTime deferred_until;
    TenantAccount* tenant = nullptr;

    [[nodiscard]] std::uint64_t bytes() const;
    void set_tenant(TenantAccount& next);
  };

  struct PathHash {
    using is_transparent = void;  // NOLINT(readability-identifier-naming)
    std::size_t operator()(std::string_view path) const { return std::hash<std::string_view>()(path); }
  };

  struct NodeTable {
    Mutex mutex;
    std::unordered_map<std::string, TreeNode, PathHash, std::equal_to<>> nodes FL_GUARDED_BY(mutex);
  };
  static constexpr std::size_t kNodeTables = 64;

  /// A node is idle once it has been unused for longer than either threshold, or if a folder above it is.
  struct Idleness {
    bool is_idle = false;
    bool is_idle_by_time = false;
    std::uint64_t missed_bytes = 0;  ///< The thresholds of the node's children.
    std::uint64_t time = 0;
  };

  struct Candidate {
    WallTime used_time;
    std::string unit;

    auto operator<=>(const Candidate&) const = default;
  };

  /// What a search of the whole tree has found, the least recently used first.
  struct Search {
    VictimFilter filter;
    std::deque<Candidate> candidates;
    Instant repeat_at;
  };

  NodeTable& table_of(std::string_view path) { return tables_.at(PathHash()(path) % kNodeTables); }

  /// Calls `use` under the node's lock, if the node exists.
  void with_node(std::string_view path, const auto& use);

  /// Creates the node and those above it, if need be. It then releases the lock for a moment.
  TreeNode& node_for(NodeTable& table, std::string_view path) FL_REQUIRES(table.mutex);

  /// Returns the node above `path`, which stays until the caller takes back the child that this call counts.
  TreeNode& count_child(std::string_view path);

  /// Records a use of the unit and of each folder above it. Only a read counts towards the reuse intervals.
  void touch(TreeNode& unit, bool is_read, WallTime now);
  void record_reuse(TreeNode& parent, const TreeNode& child, WallTime now) const;
  [[nodiscard]] std::uint64_t missed_since_use(const TreeNode& node) const;
  [[nodiscard]] std::uint64_t min_idle_bytes() const;

  // These are in eviction_policy_search.cpp.
  [[nodiscard]] Idleness idleness_of(const TreeNode& node, WallTime now) const;
  [[nodiscard]] bool is_victim(std::string_view unit, const TreeNode& node, const VictimFilter& filter,
                               WallTime now) const;
  Search search(const VictimFilter& filter);

  /// Returns the first candidates that are still victims, and drops those among them that are not.
  std::vector<std::string> first_victims(Search& found);

  static std::uint64_t elapsed(WallTime from, WallTime to) {
    return std::max(to - from, Duration(0)).count();
  }

  const Clock& clock_;
  std::atomic<std::uint64_t> capacity_;
  std::atomic<std::uint64_t> missed_bytes_ = 0;  // The total, of all units.
  std::atomic<std::uint64_t> idle_marks_ = 0;
  std::atomic<std::size_t> nodes_ = 0;
  std::size_t prune_at_;

  TreeNode root_;
  std::array<NodeTable, kNodeTables> tables_;

  // By the hash of a unit: a digest of the unit and of the state in which it was last read. A read in the
  // same state would change nothing, and takes no lock. So the readers of one hot folder don't contend for
  // its table.
  std::array<std::atomic<std::uint64_t>, 1024> last_reads_{};

  std::atomic<std::uint64_t> search_count_ = 0;
  Mutex search_mutex_;  // Taken before a table's lock, and only by those who evict.
  std::list<Search> searches_ FL_GUARDED_BY(search_mutex_);
  std::uint64_t idle_marks_at_search_ FL_GUARDED_BY(search_mutex_) = 0;
};

void EvictionPolicy::with_node(std::string_view path, const auto& use) {
  NodeTable& table = table_of(path);
  const MutexLock lock(table.mutex);
  if (const auto found = table.nodes.find(path); found != table.nodes.end()) {
    use(found->second);
  }
}

}  // namespace feedline
