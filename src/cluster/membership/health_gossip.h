// Spreads the members' health, and finds out which peers are up, at a cost for each member that doesn't grow
// with the cluster.
//
// Twice a second a member pings one peer at random, and the two exchange the health of a few dozen members.
// It also pings a few peers that it has reason to check: those that are down or unknown, and those that
// another member suspects. So a failure is soon known everywhere, yet each member decides for itself who is
// up.
#pragma once

#include <random>
#include <set>

#include "base/fiber.h"
#include "cluster/membership/member_directory.h"
#include "cluster/membership/member_list.h"
#include "cluster/membership/replicated_names.h"

namespace feedline::cluster {

/// Thread-safe.
class HealthGossip {
 public:
  static constexpr Duration kInterval = 500ms;

  struct Options {
    MemberList& members;
    MemberDirectory& directory;
    ReplicatedNames& names;

    /// Without etcd, a ping is also how this member learns a peer's ID, and that their replicated names
    /// differ.
    bool has_fixed_list = false;

    std::function<MemberHealth()> own_health;
    std::function<Subscriptions()> own_subscriptions;
    std::function<void(const Subscriptions& subscriptions)> on_subscriptions;
  };

  explicit HealthGossip(Options options) : options_(std::move(options)) {}
  HealthGossip(HealthGossip&&) = delete;
  ~HealthGossip() { stopping_ = true; }

  /// Identifies the peers of a fixed list, and gets all that one peer knows.
  void start(const Cancel& cancel);

  /// Call it every kInterval, from one thread. It doesn't wait for its pings.
  void tick();

  PingResponse handle(const Ping& request);

 private:
  using MemberEntry = MemberList::MemberEntry;

  /// A check carries only the two members' own health, so that many of them add little to an overload.
  enum class Exchange : std::uint8_t { check, gossip, everything };

  void ping(const MemberEntry& entry, Exchange exchange, const Cancel& cancel);
  void identify(const MemberEntry& entry, const PingResponse& response, const Cancel& cancel);
  Gossip gossip_from(MemberId first_id, std::size_t count);
  void take(const Gossip& gossip);

  /// Also updates suspects_.
  std::vector<std::pair<MemberEntry, Exchange>> choose_targets(const std::vector<MemberEntry>& entries);
  void forget_departed();

  const Options options_;
  std::atomic<bool> stopping_ = false;
  std::atomic<bool> knows_all_ = false;             // A peer has answered `wants_all`.
  std::mt19937_64 random_{std::random_device()()};  // Only for `tick`.
  unsigned ticks_ = 0;

  Mutex mutex_;
  std::vector<MemberId> suspects_ FL_GUARDED_BY(mutex_);
  std::set<MemberId> ids_to_check_ FL_GUARDED_BY(mutex_);
  std::set<std::string> urls_to_check_ FL_GUARDED_BY(mutex_);
  std::set<std::string> being_pinged_ FL_GUARDED_BY(mutex_);  // URLs.

  FiberGroup pings_;
};

/// Gives a peer this member's replicated names, and takes its own.
Result<> exchange_names(ReplicatedNames& names, PeerClient& client, const Cancel& cancel);

}  // namespace feedline::cluster
