#include "write/order/held_changes.h"

#include <algorithm>

namespace feedline::writing {

void HeldChanges::add(std::string_view name, std::uint64_t serial, Instant now) {
  Hold& hold = holds_.try_emplace(std::string(name), Hold{.deadline = now + kLongest}).first->second;
  hold.last_write = now;
  hold.serials.insert(serial);
}

void HeldChanges::erase(std::string_view name, std::uint64_t serial) {
  const auto hold = holds_.find(name);
  hold->second.serials.erase(serial);
  if (hold->second.serials.empty()) {
    holds_.erase(hold);
  }
}

void HeldChanges::on_write(std::string_view name, Instant now) {
  if (const auto hold = holds_.find(name); hold != holds_.end()) {
    hold->second.last_write = now;
  }
}

void HeldChanges::on_other_change(Instant now) {
  for (auto& [name, hold] : holds_) {
    hold.deadline = std::min(hold.deadline, now + kLongestDelayOfOthers);
  }
}

std::vector<std::uint64_t> HeldChanges::expired(Instant now, Instant& next) const {
  std::vector<std::uint64_t> serials;
  for (const auto& [name, hold] : holds_) {
    if (const Instant end = std::min(hold.last_write + kQuietTime, hold.deadline); end <= now) {
      serials.append_range(hold.serials);
    } else {
      next = std::min(next, end);
    }
  }
  return serials;
}

bool HeldChanges::has_any_until(std::uint64_t serial) const {
  return std::ranges::any_of(holds_,
                             [&](const auto& hold) { return *hold.second.serials.begin() <= serial; });
}

}  // namespace feedline::writing
