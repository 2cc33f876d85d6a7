// This folder is feedline-simulation, which measures large simulated clusters. scenarios.h has a training
// job.
//
// A discrete-event simulation in which all members load one model at once. The placement and the referrals to
// peers are the product's own code. The network is a model: each member has its own link in each direction,
// which carries one chunk group at a time, and the switch is never the limit. Disks and processors cost
// nothing.
#pragma once

#include <cstdint>
#include <span>

#include "cluster/placement/member.h"

namespace feedline::simulation {

struct Network {
  double member_bytes_per_second;
  double bucket_bytes_per_second;  ///< For all members together.
  double round_trip_seconds;
  double bucket_delay_seconds;
};

struct LoadResult {
  double seconds = 0;  ///< The time until the last member has the whole model.
  std::uint64_t bucket_bytes = 0;
  std::uint64_t most_sent_bytes = 0;  ///< The most that any one member sends.
};

enum class Referrals : std::uint8_t { on, off };

LoadResult load_model(std::span<const cluster::Member> members, std::uint64_t bytes, const Network& network,
                      Referrals referrals, std::uint64_t seed);

}  // namespace feedline::simulation
