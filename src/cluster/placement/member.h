#pragma once

#include <cstdint>
#include <string>

#include "base/clock.h"

namespace feedline::cluster {

/// Random, and kept with the cache, so that a member's share stays its own at a new address. 0 is no member.
using MemberId = std::uint64_t;

struct Member {
  MemberId id = 0;
  std::string url;
  std::uint64_t capacity = 0;  ///< Of its cache.
  WallTime born;               ///< When it got its ID.
  std::string flight_url;

  bool operator==(const Member&) const = default;
};

}  // namespace feedline::cluster
