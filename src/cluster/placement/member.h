#pragma once

#include <cstdint>
#include <string>

#include "base/clock.h"

namespace feedline::cluster {

/// Random, and stored in the cache's folder, so that a member owns the same data at a new address. 0 means no
/// member.
using MemberId = std::uint64_t;

struct Member {
  MemberId id = 0;
  std::string url;
  std::uint64_t capacity = 0;  ///< The size of its disk cache.
  WallTime born;               ///< When it got its ID.
  std::string flight_url;
  std::string zone;  ///< Members that name none are one zone.

  bool operator==(const Member&) const = default;
};

}  // namespace feedline::cluster
