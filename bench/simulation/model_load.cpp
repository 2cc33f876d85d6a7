#include "model_load.h"

#include <algorithm>
#include <queue>
#include <random>
#include <unordered_map>

#include "cluster/data/fan_out_tree.h"
#include "cluster/placement/peer_placement.h"
#include "read/bulk_fetch.h"
#include "sources/retry/congestion_control.h"

namespace feedline::simulation {
namespace {

/// The jobs of one launch start within this time.
constexpr double kStartSpreadSeconds = 1;

class Simulation {
 public:
  Simulation(std::span<const cluster::Member> members, std::uint64_t bytes, const Network& network,
             Referrals referrals)
      : network_(network),
        referrals_(referrals),
        model_{.origin = "s3://models", .key = "model.safetensors", .size = bytes},
        machines_(members.size()) {
    for (std::uint64_t first = 0; first < model_.chunks(); first += kChunksPerGroup) {
      owners_.push_back(static_cast<std::uint32_t>(
          cluster::rank_members(members, cluster::placement_key_of(model_, first), 1).front()));
    }
    for (Machine& machine : machines_) {
      machine.groups.resize(owners_.size());
    }
  }

  LoadResult run(std::uint64_t seed) {
    std::mt19937_64 random(seed);
    const unsigned window =
        CongestionControl::Options().initial_window / request_weight(kChunksPerGroup * kChunkBytes);
    for (std::uint32_t member = 0; member < machines_.size(); ++member) {
      const double start = std::uniform_real_distribution(0.0, kStartSpreadSeconds)(random);
      for (unsigned slot = 0; slot < window; ++slot) {
        events_.push({.time = start, .member = member, .group = kNoGroup});
      }
    }
    while (!events_.empty()) {
      const Event event = events_.top();
      events_.pop();
      result_.seconds = now_ = event.time;
      if (event.group == kNoGroup || on_group_received(event.member, event.group)) {
        request_next_group(event.member);
      }
    }
    result_.most_sent_bytes = std::ranges::max_element(machines_, {}, &Machine::sent_bytes)->sent_bytes;
    return result_;
  }

 private:
  static constexpr std::uint32_t kNoGroup = UINT32_MAX;

  enum class State : std::uint8_t { missing, in_flight, cached };

  struct Machine {
    std::vector<State> groups;
    std::uint32_t next_group = 0;
    double uplink_free_at = 0;
    double downlink_free_at = 0;
    std::uint64_t sent_bytes = 0;
    std::unordered_multimap<std::uint32_t, std::uint32_t>
        waiting;  // The members that wait for a chunk group from this one, by chunk group.
    std::unique_ptr<cluster::FanOutTree> fan_out = std::make_unique<cluster::FanOutTree>();
  };

  /// A chunk group arrives at a member. With kNoGroup, the member starts to read.
  struct Event {
    double time;
    std::uint32_t member;
    std::uint32_t group;
    bool operator>(const Event& other) const { return time > other.time; }
  };

  [[nodiscard]] std::uint64_t bytes_of_group(std::uint32_t group) const {
    return model_.bytes_in(group * kChunksPerGroup, kChunksPerGroup);
  }

  void request_next_group(std::uint32_t member) {
    Machine& machine = machines_[member];
    while (machine.next_group < owners_.size() && machine.groups[machine.next_group] == State::cached) {
      ++machine.next_group;
    }
    if (machine.next_group == owners_.size()) {
      return;
    }
    const std::uint32_t group = machine.next_group++;
    const std::uint32_t owner = owners_[group];
    fetch_if_missing(owner, group);
    if (owner == member) {
      return;
    }
    machine.groups[group] = State::in_flight;
    const Instant now(std::chrono::duration_cast<Duration>(std::chrono::duration<double>(now_)));
    const cluster::MemberId holder =
        referrals_ == Referrals::on
            ? machines_[owner].fan_out->refer(std::to_string(group), member + 1,
                                              cluster::FanOutTree::TreeRoot::owner, now)
            : 0;
    const std::uint32_t supplier = holder != 0 ? static_cast<std::uint32_t>(holder - 1) : owner;
    if (machines_[supplier].groups[group] == State::cached) {
      send(supplier, member, group);
    } else {
      machines_[supplier].waiting.emplace(group, member);
    }
  }

  void fetch_if_missing(std::uint32_t owner, std::uint32_t group) {
    if (machines_[owner].groups[group] == State::missing) {
      machines_[owner].groups[group] = State::in_flight;
      result_.bucket_bytes += bytes_of_group(group);
      bucket_free_at_ = std::max(bucket_free_at_, now_ + network_.bucket_delay_seconds) +
                        (static_cast<double>(bytes_of_group(group)) / network_.bucket_bytes_per_second);
      receive(owner, group, bucket_free_at_);
    }
  }

  void send(std::uint32_t from, std::uint32_t to, std::uint32_t group) {
    Machine& sender = machines_[from];
    sender.sent_bytes += bytes_of_group(group);
    sender.uplink_free_at = std::max(sender.uplink_free_at, now_) + seconds_on_a_link(group);
    receive(to, group, sender.uplink_free_at + (2 * network_.round_trip_seconds));
  }

  /// A chunk group arrives once it has been sent, and the receiver's link has had the time to carry it.
  void receive(std::uint32_t member, std::uint32_t group, double sent) {
    Machine& machine = machines_[member];
    machine.downlink_free_at = std::max(machine.downlink_free_at, now_) + seconds_on_a_link(group);
    events_.push({.time = std::max(sent, machine.downlink_free_at), .member = member, .group = group});
  }

  /// Returns whether the member's own reader was waiting for the chunk group.
  bool on_group_received(std::uint32_t member, std::uint32_t group) {
    Machine& machine = machines_[member];
    machine.groups[group] = State::cached;
    for (auto [waiter, end] = machine.waiting.equal_range(group); waiter != end; ++waiter) {
      send(member, waiter->second, group);
    }
    machine.waiting.erase(group);
    return group < machine.next_group;
  }

  [[nodiscard]] double seconds_on_a_link(std::uint32_t group) const {
    return static_cast<double>(bytes_of_group(group)) / network_.member_bytes_per_second;
  }

  const Network network_;
  const Referrals referrals_;
  const Object model_;
  std::vector<std::uint32_t> owners_;  // The owner of each chunk group.
  std::vector<Machine> machines_;
  std::priority_queue<Event, std::vector<Event>, std::greater<>> events_;
  double now_ = 0;
  double bucket_free_at_ = 0;
  LoadResult result_;
};

}  // namespace

LoadResult load_model(std::span<const cluster::Member> members, std::uint64_t bytes, const Network& network,
                      Referrals referrals, std::uint64_t seed) {
  return Simulation(members, bytes, network, referrals).run(seed);
}

}  // namespace feedline::simulation
