#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <string>
#include <string_view>

namespace feedline {

/// A map that drops its least recently used values once their costs exceed a limit. The newest value
/// always stays. Not thread-safe.
template <class Value>
class Lru {
 public:
  explicit Lru(std::uint64_t limit) : limit_(limit) {}

  /// Counts as a use. The pointer is valid until the next change of the map.
  Value* find(std::string_view key) {
    const auto found = index_.find(key);
    if (found == index_.end()) {
      return nullptr;
    }
    order_.splice(order_.begin(), order_, found->second);
    return &found->second->value;
  }

  Value& put(std::string key, Value value, std::uint64_t cost = 1) {
    erase(key);
    order_.push_front({std::move(key), std::move(value), cost});
    index_.emplace(order_.front().key, order_.begin());
    cost_ += cost;
    while (cost_ > limit_ && order_.size() > 1) {
      erase(order_.back().key);
    }
    return order_.front().value;
  }

  void erase(std::string_view key) {
    if (const auto found = index_.find(key); found != index_.end()) {
      remove(found);
    }
  }

  void erase_prefix(std::string_view prefix) {
    auto next = index_.lower_bound(prefix);
    while (next != index_.end() && next->first.starts_with(prefix)) {
      remove(next++);
    }
  }

  template <class Visit>
  void for_each(std::string_view prefix, Visit visit) {
    for (auto it = index_.lower_bound(prefix); it != index_.end() && it->first.starts_with(prefix); ++it) {
      visit(it->second->value);
    }
  }

 private:
  struct Item {
    std::string key;
    Value value;
    std::uint64_t cost;
  };
  using Index = std::map<std::string_view, typename std::list<Item>::iterator>;

  void remove(Index::iterator position) {
    const auto item = position->second;
    cost_ -= item->cost;
    index_.erase(position);
    order_.erase(item);
  }

  std::uint64_t limit_;
  std::uint64_t cost_ = 0;
  std::list<Item> order_;  // Newest first.
  Index index_;
};

}  // namespace feedline
