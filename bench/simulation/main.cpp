// feedline-simulation: drives the cluster's own code with more members than one machine could run, and
// prints tables in Markdown. It is seeded, so each run prints the same.
#include <algorithm>
#include <random>

#include "cluster/etcd/lease_keep_alive.h"
#include "cluster/placement/peer_placement.h"
#include "model_load.h"
#include "scenarios.h"

namespace feedline::simulation {
namespace {

using cluster::Member;

constexpr std::uint64_t kSeed = 1;
constexpr std::array kClusterSizes{10U, 100U, 1000U, 2500U};

/// The first three are the sizes that `./dev bench cluster-scale` runs.
constexpr std::array kJobClusterSizes{4U, 16U, 48U, 2500U};
constexpr unsigned kZones = 3;

constexpr std::uint64_t kModelBytes = 100'000'000'000;

/// Links of 25 Gbit/s, and a bucket that gives 100 Gbit/s in all.
constexpr Network kNetwork{.member_bytes_per_second = 25e9 / 8,
                           .bucket_bytes_per_second = 100e9 / 8,
                           .round_trip_seconds = 0.0002,
                           .bucket_delay_seconds = 0.02};

/// The size of the dataset whose balance is measured, in chunk groups for each member: about 4 GB.
constexpr std::uint64_t kGroupsPerMember = 500;

/// The members' caches have one, two or four terabytes.
std::vector<Member> make_members(unsigned count, std::uint64_t seed) {
  std::mt19937_64 random(seed);
  std::vector<Member> members;
  members.reserve(count);
  for (unsigned index = 0; index < count; ++index) {
    members.push_back({.id = random(), .capacity = (1024 * kGiB) << (index % 3)});
  }
  return members;
}

double share_of(const Member& member, std::span<const Member> members) {
  const auto add = [](double sum, const Member& other) { return sum + static_cast<double>(other.capacity); };
  return static_cast<double>(member.capacity) / std::ranges::fold_left(members, 0.0, add);
}

struct Balance {
  double fullest = 0;  // The fullest member's data, divided by its fair share.
  double moved = 0;    // The data that a join moves, divided by the new member's fair share.
  std::uint64_t moved_between_others = 0;  // The chunk groups that a join moves between existing members.
};

/// The last member is the one that joins.
Balance measure_balance(std::span<const Member> members) {
  const std::uint64_t groups = kGroupsPerMember * members.size();
  const Object dataset{
      .origin = "s3://datasets", .key = "shards.tar", .size = groups * kChunksPerGroup * kChunkBytes};
  std::vector<double> owned(members.size());
  Balance balance;
  for (std::uint64_t group = 0; group < groups; ++group) {
    const cluster::PlacementKey placement_key = cluster::placement_key_of(dataset, group * kChunksPerGroup);
    const std::size_t owner = cluster::rank_members(members, placement_key, 1).front();
    ++owned[owner];
    const bool has_moved =
        owner != cluster::rank_members(members.first(members.size() - 1), placement_key, 1).front();
    balance.moved_between_others += has_moved && owner != members.size() - 1 ? 1 : 0;
  }
  for (std::size_t index = 0; index < members.size(); ++index) {
    balance.moved = owned[index] / (static_cast<double>(groups) * share_of(members[index], members));
    balance.fullest = std::max(balance.fullest, balance.moved);
  }
  return balance;
}

void print_row(unsigned count) {
  const std::vector<Member> members = make_members(count, kSeed);
  const Balance balance = measure_balance(members);
  const LoadResult load = load_model(members, kModelBytes, kNetwork, Referrals::on, kSeed);
  const LoadResult without_fan_out = load_model(members, kModelBytes, kNetwork, Referrals::off, kSeed);
  const double renewals =
      count * cluster::LeaseKeepAlive::kRenewalsPerTtl / to_seconds(cluster::LeaseKeepAlive::Options().ttl);
  const auto in_models = [](std::uint64_t bytes) { return static_cast<double>(bytes) / kModelBytes; };
  fmt::print(
      "| {} | {:.2f} | {:.2f} | {} | {:.0f} | {} | {:.2f} | {:.2f} | {:.1f} | {:.1f} | {:.0f} |\n", count,
      balance.fullest, balance.moved, balance.moved_between_others, renewals, count - 1,
      in_models(load.bucket_bytes), in_models(load.most_sent_bytes), load.seconds, without_fan_out.seconds,
      kModelBytes / std::min(kNetwork.bucket_bytes_per_second / count, kNetwork.member_bytes_per_second));
}

std::vector<Member> equal_members(unsigned count, unsigned zones) {
  std::vector<Member> members = make_members(count, kSeed);
  for (unsigned index = 0; index < count; ++index) {
    members[index].capacity = 1024 * kGiB;
    members[index].zone = format_text("zone-{}", index % zones);
  }
  std::ranges::stable_sort(members, {}, &Member::zone);
  return members;
}

void print_job_table() {
  std::vector<std::string> rows;
  for (const unsigned count : kJobClusterSizes) {
    std::size_t row = 0;
    const auto add = [&](std::string_view measure, double value) {
      std::string& line = row < rows.size() ? rows[row] : rows.emplace_back(format_text("| {} |", measure));
      line += format_text(" {:.{}f} |", value, value < 10 && row > 0 ? 2 : 0);
      ++row;
    };
    const std::vector<Member> members = equal_members(count, 1);
    const std::vector<Member> in_zones = equal_members(count, kZones);
    add("Members", count);
    const EpochResult epoch = simulate_epoch(members);
    add("An epoch: bytes between peers / dataset", epoch.between_peers);
    add("An epoch: the most that one member sends / its rank's part", epoch.most_sent);
    const EpochResult zoned_epoch = simulate_epoch(in_zones);
    add("An epoch in three zones: bytes between peers / dataset", zoned_epoch.between_peers);
    add("An epoch in three zones: bytes between zones / dataset", zoned_epoch.between_zones);
    const GossipResult gossip = simulate_gossip(members, kSeed);
    add("Health: calls that a member makes each second", gossip.calls_per_second);
    add("Health: bytes that a member sends each second", gossip.bytes_per_second);
    add("Health: median age of another member's figures (s)", gossip.median_age_seconds);
    const CheckpointResult checkpoint = simulate_checkpoint(members, kSeed);
    add("A checkpoint: calls that a member makes", checkpoint.calls_made);
    add("A checkpoint: the most calls of one member", static_cast<double>(checkpoint.most_calls));
    add("A checkpoint: bytes of notices that a member gets", checkpoint.received_bytes);
    const ZoneLossResult loss = simulate_zone_loss(in_zones);
    add("A zone is lost, with one replica: bytes from the bucket / dataset", loss.lost_with_one_replica);
    add("A zone is lost, with two replicas: bytes from the bucket / dataset", loss.lost_with_two_replicas);
    add("A zone is lost: replicas made meanwhile / dataset", loss.moved_while_absent);
    add("A zone stays lost: replicas made by the repair / dataset", loss.copied_by_repair);
  }
  rows.insert(rows.begin() + 1, "|---|---|---|---|---|");
  std::ranges::for_each(rows, [](const std::string& row) { fmt::print("{}\n", row); });
}

}  // namespace
}  // namespace feedline::simulation

int main() {
  feedline::simulation::print_job_table();
  fmt::print(
      "\n| Members | Fullest, to its share | Moved by a join, to its share | Groups moved between others | "
      "Renewals in etcd a second "
      "| Events for a join | From the bucket, in models | Most sent by one, in models | All load it (s) | "
      "With no fan-out (s) "
      "| With no cluster (s) |\n|---|---|---|---|---|---|---|---|---|---|---|\n");
  std::ranges::for_each(feedline::simulation::kClusterSizes, feedline::simulation::print_row);
}
