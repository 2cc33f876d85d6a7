// A checkpoint is often written under a temporary name, and then renamed. Whatever is sent before that has to
// be copied and deleted, so the changes beneath such a name are held for as long as it is being written.

#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "base/clock.h"
#include "base/units.h"

namespace feedline::writing {

/// Not thread-safe. A `name` is what `temporary_part_of` gives for a change's path.
class HeldChanges {
 public:
  /// The hold ends this long after the last write beneath the name, and at the latest after `kLongest`.
  static constexpr Duration kQuietTime = 10s;
  static constexpr Duration kLongest = 10min;

  /// Other changes wait behind the held ones for this long at most.
  static constexpr Duration kLongestDelayOfOthers = 1min;

  void add(std::string_view name, std::uint64_t serial, Instant now);
  void erase(std::string_view name, std::uint64_t serial);
  void on_write(std::string_view name, Instant now);
  void on_other_change(Instant now);

  /// The serials whose hold is over by `now`. `next` is lowered to the time when another is.
  [[nodiscard]] std::vector<std::uint64_t> expired(Instant now, Instant& next) const;

  [[nodiscard]] bool empty() const { return holds_.empty(); }
  [[nodiscard]] bool has_any_until(std::uint64_t serial) const;

 private:
  struct Hold {
    Instant deadline;
    Instant last_write;
    std::set<std::uint64_t> serials;
  };

  std::map<std::string, Hold, std::less<>> holds_;
};

}  // namespace feedline::writing
