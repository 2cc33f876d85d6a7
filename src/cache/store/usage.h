// Decides which cached bytes are idle.
//
// Least-recently-used is the worst rule for a dataset that is read in epochs, because the bytes that were
// used longest ago are the next to be needed. So nothing is evicted for its age alone. Folders form a
// tree, and each learns how long its children usually wait for their next use. A child is idle, with all
// beneath it, once it has waited twice as long. While nothing is idle, a full cache keeps what it has.
//
// Waiting is measured on two clocks: in time, and in the bytes that the cache has missed meanwhile.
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

/// A group is a path of names joined by slashes. Thread-safe.
class Usage {
 public:
  explicit Usage(std::uint64_t capacity);

  /// A reader used the group, and lacked `missed_bytes` of it.
  void note_read(std::string_view group, std::uint64_t missed_bytes, WallTime now);

  /// The group now holds `bytes`. Growth keeps it from being idle, and teaches nothing.
  void note_size(std::string_view group, std::uint64_t bytes, WallTime now);

  /// Nothing more is expected of this folder, which ends in a slash, until it is read again.
  void retire(std::string_view folder);

  /// The group has nothing to give up before `until`, unless its size is noted again.
  void shelve(std::string_view group, WallTime until);

  struct Search {
    std::string_view spared;  ///< If not empty, groups that start with this are left out.
    bool even_busy = false;
    Duration unused_for = 0s;  ///< Groups that were used more recently are left out.
  };

  /// Some groups to evict, the least recently used first.
  std::vector<std::string> victims(const Search& search, WallTime now);

  /// Calls `visit` for each group that holds something. It must not use this object.
  void for_each(const std::function<void(const std::string& group, std::uint64_t bytes)>& visit);

 private:
  /// The second longest of the recent waits: one long wait is a visit, and two are a pattern.
  class Pattern {
   public:
    void learn(std::uint64_t wait);
    void age();
    [[nodiscard]] std::uint64_t wait() const;

   private:
    std::array<std::uint64_t, 2> recent_{};  // The longest first.
    std::array<std::uint64_t, 2> earlier_{};
  };

  struct Node {
    std::map<std::string, Node, std::less<>> children;
    std::uint64_t bytes = 0;
    std::uint64_t used_clock = 0;
    WallTime used_time;
    WallTime shelved_until;
    bool retired = false;
    Pattern clock_pattern;  // Both are of the children.
    Pattern time_pattern;
    std::uint64_t patterns_age_at = 0;
  };

  /// How long a node may wait before it is idle.
  struct Limits {
    std::uint64_t clock;
    std::uint64_t time;
  };

  struct Harvest;

  Node& use(std::string_view group, bool learn, WallTime now);
  void learn_from(Node& parent, const Node& child, WallTime now) const;
  Node* find(std::string_view path);
  void collect(const Node& node, bool idle, Limits limits, Harvest& harvest) const;
  std::size_t prune(Node& node);

  const std::uint64_t capacity_;
  const std::uint64_t least_wait_;

  Mutex mutex_;  // Guards all of the below.
  Node root_;
  std::uint64_t clock_ = 0;
  std::size_t nodes_ = 0;
  std::size_t prune_at_;
  Instant next_search_;
};

}  // namespace feedline
