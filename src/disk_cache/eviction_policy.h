// The eviction policy: it decides which cached bytes are idle, and so may be evicted.
//
// Least-recently-used is the worst rule for a dataset that is read in epochs, because the bytes that were
// used longest ago are the next to be needed. So nothing is evicted for its age alone. Folders form a tree,
// and each folder learns its children's reuse interval: how long they usually wait for their next use. A
// child is idle, with all beneath it, once it has been unused for twice that interval. While nothing is idle,
// a full cache admits nothing new.
//
// Intervals are measured in two ways: in time, and in the bytes that the cache has missed meanwhile.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/clock.h"
#include "base/mutex.h"

namespace feedline {

/// An eviction unit is named by a path, with slashes between its parts. Thread-safe.
class EvictionPolicy {
 public:
  explicit EvictionPolicy(std::uint64_t capacity, const Clock& clock = real_clock());

  /// A reader used the unit, and `missed_bytes` of what it read were not cached.
  void record_read(std::string_view unit, std::uint64_t missed_bytes);

  /// The unit holds `bytes` as of `time`. Growth counts as a use, but not towards the reuse interval.
  void record_size(std::string_view unit, std::uint64_t bytes, WallTime time);

  /// Makes a folder idle until it is read again. `folder` ends in a slash.
  void mark_idle(std::string_view folder);

  /// Leaves the unit out of `victims` before `until`, or until its size is recorded again.
  void defer(std::string_view unit, WallTime until);

  struct VictimFilter {
    std::string_view protected_prefix;  ///< If not empty, units with this prefix are left out.
    bool may_evict_active = false;      ///< Otherwise only idle units are returned.
    Duration unused_for = 0s;           ///< Units that were used more recently are left out.
  };

  /// Some units to evict, the least recently used first.
  std::vector<std::string> victims(const VictimFilter& filter);

  /// Calls `visit` for each unit that holds bytes. The visitor must not use this object.
  void for_each(const std::function<void(const std::string& unit, std::uint64_t bytes)>& visit);

 private:
  /// Estimates a reuse interval as the second longest of the recent ones: one long interval is chance, and
  /// two are a pattern.
  class ReuseInterval {
   public:
    void record(std::uint64_t interval);
    void age();  ///< Makes the recent intervals the earlier ones, and forgets those.
    [[nodiscard]] std::uint64_t typical() const;

   private:
    std::array<std::uint64_t, 2> recent_{};  // The longest first.
    std::array<std::uint64_t, 2> earlier_{};
  };

  struct TreeNode {
    std::map<std::string, TreeNode, std::less<>> children;
    std::uint64_t bytes = 0;
    std::uint64_t missed_bytes_at_use = 0;
    WallTime used_time;
    WallTime deferred_until;
    bool is_marked_idle = false;
    ReuseInterval reuse_in_bytes;  // The reuse intervals of this node's children.
    ReuseInterval reuse_in_time;
    std::uint64_t intervals_age_at = 0;  // The value of missed_bytes_ at which the intervals age next.
  };

  /// A node is idle once it has been unused for longer than either of these.
  struct IdleThresholds {
    std::uint64_t missed_bytes;
    std::uint64_t time;
  };

  struct Candidates;

  /// Records a use of the unit and of each folder above it. Only a read counts towards the reuse intervals.
  TreeNode& touch(std::string_view unit, bool is_read, WallTime now) FL_REQUIRES(mutex_);
  void record_reuse(TreeNode& parent, const TreeNode& child, WallTime now) const FL_REQUIRES(mutex_);
  TreeNode* find(std::string_view path) FL_REQUIRES(mutex_);
  void collect(const TreeNode& node, bool idle, IdleThresholds thresholds, Candidates& candidates) const
      FL_REQUIRES(mutex_);

  /// Removes the empty nodes beneath `node`, and returns how many nodes remain there.
  static std::size_t prune(TreeNode& node);

  const std::uint64_t capacity_;
  const std::uint64_t min_idle_bytes_;
  const Clock& clock_;

  Mutex mutex_;
  TreeNode root_ FL_GUARDED_BY(mutex_);
  std::uint64_t missed_bytes_ FL_GUARDED_BY(mutex_) = 0;  // The total, of all units.
  std::size_t nodes_ FL_GUARDED_BY(mutex_) = 0;
  std::size_t prune_at_ FL_GUARDED_BY(mutex_);
  Instant next_search_ FL_GUARDED_BY(mutex_);
};

}  // namespace feedline
