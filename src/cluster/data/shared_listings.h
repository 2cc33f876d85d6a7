// A folder is listed by the owner of its place, and the others get it from there. If the owner has no way to
// list it, whoever asked does, and leaves the listing with the owner. Listings are shared only within one
// identity.
#pragma once

#include "cluster/membership/member_list.h"
#include "metadata/listing_peers.h"

namespace feedline::cluster {

ListingMessage listing_to_message(const TimedListing& listed);

/// `sent` is no later than the moment at which the age was taken. Null if it is malformed.
TimedListing listing_from_message(ListingMessage message, WallTime sent);

/// Thread-safe.
class SharedListings : public ListingPeers {
 public:
  explicit SharedListings(MemberList& members) : members_(members) {}

  TimedListing get_listing(const SourceIdentity& identity, const std::string& prefix, WallTime since,
                           Siblings siblings, const Cancel& cancel) override;
  void put_listing(const SourceIdentity& identity, const std::string& prefix, const TimedListing& listed,
                   const Cancel& cancel) override;

 private:
  /// Null for this member.
  std::shared_ptr<PeerClient> owner_of(const SourceIdentity& identity, const std::string& prefix);

  MemberList& members_;
};

}  // namespace feedline::cluster
