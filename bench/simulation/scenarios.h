// What a training job does to a simulated cluster. Each scenario has the shape of one in `./dev bench
// cluster-scale`, so that the two can be compared at 48 members.
//
// Placement, trees, merging, write intents, the directory and the encoding of messages are the product's own
// code. Who calls whom and when is a model, in which no call fails.
#pragma once

#include <span>
#include <vector>

#include "cluster/placement/member.h"

namespace feedline::simulation {

class SimulatedClock final : public Clock {
 public:
  [[nodiscard]] Instant now() const override { return Instant(elapsed); }
  [[nodiscard]] WallTime wall_now() const override { return WallTime(elapsed); }

  Duration elapsed = 0s;
};

/// All are shares of the dataset.
struct EpochResult {
  double between_peers = 0;
  double between_zones = 0;
  double most_sent = 0;  ///< By one member, against what one rank reads.
};

/// Each member's rank reads its own part of a shuffled dataset of small files.
EpochResult simulate_epoch(std::span<const cluster::Member> members);

/// All are shares of the dataset, which has been preloaded.
struct ZoneLossResult {
  double lost_with_one_replica = 0;
  double lost_with_two_replicas = 0;
  double moved_while_absent = 0;
  double copied_by_repair = 0;  ///< With two replicas.
};

/// The zone of the last member is lost.
ZoneLossResult simulate_zone_loss(std::span<const cluster::Member> members);

struct CheckpointResult {
  double calls_made = 0;  ///< By the average member.
  std::uint64_t most_calls = 0;
  double received_bytes = 0;  ///< By the average member.
};

/// Each member writes one file into one folder, which all have mounted.
CheckpointResult simulate_checkpoint(std::span<const cluster::Member> members, std::uint64_t seed);

/// For the average member. A scrape only reads the directory, so this is all that it costs.
struct GossipResult {
  double calls_per_second = 0;
  double bytes_per_second = 0;
  double median_age_seconds = 0;
};

GossipResult simulate_gossip(std::span<const cluster::Member> members, std::uint64_t seed);

}  // namespace feedline::simulation
