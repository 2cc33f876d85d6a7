#pragma once

#include "cluster/notices/change_notices.h"
#include "cluster/notices/own_subscriptions.h"
#include "cluster/unsent/unsent_exchange.h"

namespace feedline::cluster {

/// Owns all that sends and receives notices, and puts those of other members into effect. Thread-safe.
class MemberNotices {
 public:
  /// How a change on another member shows in this one's mounts.
  struct Mounts {
    std::function<void(const std::string& origin, const std::string& key, const Cancel& cancel)> expire_key;

    /// Returns the bytes evicted.
    std::function<std::uint64_t(const ForgetRequest& request, const Cancel& cancel)> forget;
  };

  MemberNotices(MemberList& members, MemberDirectory& directory, ListingCache& listings, Mounts mounts);

  void apply_invalidation(const Invalidation& invalidation);

  /// For subscriptions that have not come straight from their member, so that it may have missed changes.
  void apply_late(const Subscriptions& subscriptions);

  /// Expires all that this member has subscribed to.
  void expire_all();

  void expire(const Topic& topic);

  /// Tells the others that anything in this member's writable folders may have changed.
  void invalidate_writable();

  NoticeRouter& router() { return router_; }
  ChangeNotices& changes() { return changes_; }
  OwnSubscriptions& subscriptions() { return subscriptions_; }
  UnsentExchange& unsent() { return unsent_; }

 private:
  Receipt apply(const Notice& notice, bool is_late);
  void apply_invalidations(std::span<const Invalidation> invalidations);

  const MemberId self_;
  MemberDirectory& directory_;
  ListingCache& listings_;
  const Mounts mounts_;
  NoticeRouter router_;
  ChangeNotices changes_;
  UnsentExchange unsent_;
  OwnSubscriptions subscriptions_;
};

}  // namespace feedline::cluster
