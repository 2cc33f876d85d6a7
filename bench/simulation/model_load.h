// All members load one model at once, as events in simulated time. The places and the referrals are the
// product's own. The network is a model: each member has a link of its own in each direction, which carries
// one group at a time, and the switch is never the limit. Disks and processors cost nothing.
#pragma once

#include <cstdint>
#include <span>

#include "cluster/placement/member.h"

namespace feedline::simulation {

struct Network {
  double member_bytes_per_second;
  double bucket_bytes_per_second;  ///< In all.
  double round_trip_seconds;
  double bucket_delay_seconds;
};

struct LoadResult {
  double seconds = 0;  ///< Until the last member has all of it.
  std::uint64_t bucket_bytes = 0;
  std::uint64_t most_sent_bytes = 0;  ///< By one member.
};

enum class Referrals : std::uint8_t { on, off };

LoadResult load_model(std::span<const cluster::Member> members, std::uint64_t bytes, const Network& network,
                      Referrals referrals, std::uint64_t seed);

}  // namespace feedline::simulation
