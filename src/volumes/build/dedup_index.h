#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <utility>
#include <vector>

namespace feedline::volume {

/// A hash table from a 64-bit hash to a piece's number, with eight bytes for each slot. Past 12 million
/// entries it ignores new ones, which only loses chances to deduplicate. Not thread-safe.
class DedupIndex {
 public:
  void add(std::uint64_t hash, std::uint32_t number) {
    if (4 * count_ >= 3 * slots_.size()) {
      if (slots_.size() == kMaxSlots) {
        return;
      }
      for (const Slot& slot : std::exchange(slots_, std::vector<Slot>(2 * slots_.size()))) {
        insert(slot);
      }
    }
    insert({.hash = static_cast<std::uint32_t>(hash), .number = number});
    ++count_;
  }

  /// Only 32 bits of the hash are stored, so `is_match` has to confirm each candidate.
  std::optional<std::uint32_t> find(std::uint64_t hash,
                                    const std::function<bool(std::uint32_t)>& is_match) const {
    for (std::size_t at = hash % slots_.size(); slots_[at].number != kNone; at = (at + 1) % slots_.size()) {
      if (slots_[at].hash == static_cast<std::uint32_t>(hash) && is_match(slots_[at].number)) {
        return slots_[at].number;
      }
    }
    return std::nullopt;
  }

 private:
  static constexpr std::uint32_t kNone = UINT32_MAX;
  static constexpr std::size_t kMaxSlots = std::size_t{1} << 24U;

  struct Slot {
    std::uint32_t hash = 0;
    std::uint32_t number = kNone;
  };

  void insert(Slot slot) {
    std::size_t at = slot.hash % slots_.size();
    while (slot.number != kNone && slots_[at].number != kNone) {
      at = (at + 1) % slots_.size();
    }
    slots_[at] = slot.number != kNone ? slot : slots_[at];
  }

  std::vector<Slot> slots_ = std::vector<Slot>(1024);
  std::size_t count_ = 0;
};

}  // namespace feedline::volume
