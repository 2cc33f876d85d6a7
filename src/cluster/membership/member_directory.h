#pragma once

#include <map>
#include <set>

#include "base/mutex.h"
#include "cluster/rpc/peer_messages.h"

namespace feedline::cluster {

/// The latest that has been heard of each member's health and subscriptions, this member's included. It makes
/// no call. Thread-safe.
class MemberDirectory {
 public:
  /// One Gossip has the health of this many members, whatever the size of the cluster.
  static constexpr std::size_t kHealthInGossip = 32;

  explicit MemberDirectory(const Clock& clock = real_clock()) : clock_(clock) {}

  /// Takes the reports that are newer than the known ones.
  void merge(std::span<const MemberHealth> reports);
  std::optional<MemberHealth> health_of(MemberId id);

  /// `own`, and the health of `count` members from `first_id` on. After the highest ID comes the lowest.
  std::vector<MemberHealth> health_to_gossip(const MemberHealth& own, MemberId first_id,
                                             std::size_t count = kHealthInGossip);

  /// Takes subscriptions that are newer than the known ones. Returns the topics that were not among those.
  std::vector<Topic> merge(const Subscriptions& subscriptions);
  std::uint64_t version_of(MemberId id);  ///< 0 if its subscriptions are not known.
  std::vector<Subscriptions> all_subscriptions();

  /// The topics that have a subscriber.
  std::vector<Topic> topics_of(const std::string& origin);

  /// Those of `ids` that have subscribed to the topic, or whose subscriptions are not known.
  std::vector<MemberId> recipients_of(const Topic& topic, std::vector<MemberId> ids);

  std::vector<MemberId> readers_of(std::uint64_t dataset);

  void erase_if(const std::function<bool(MemberId id)>& is_gone);

 private:
  struct HeardHealth {
    MemberHealth health;
    Instant time;  // When the member measured it.
  };

  MemberHealth with_age(const HeardHealth& heard) const;
  void remove_from_indexes(const Subscriptions& subscriptions) FL_REQUIRES(mutex_);

  const Clock& clock_;
  Mutex mutex_;
  std::map<MemberId, HeardHealth> health_ FL_GUARDED_BY(mutex_);
  std::map<MemberId, Subscriptions> subscriptions_ FL_GUARDED_BY(mutex_);
  std::map<Topic, std::set<MemberId>> subscribers_ FL_GUARDED_BY(mutex_);
  std::map<std::uint64_t, std::set<MemberId>> readers_ FL_GUARDED_BY(mutex_);
};

}  // namespace feedline::cluster
