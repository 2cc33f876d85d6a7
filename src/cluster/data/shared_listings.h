// A folder is listed by the member that owns its listing, and the others get the listing from there. If the
// owner has no credentials to list it, the requester lists it, and sends the result to the owner. Listings
// are shared only within one identity.
#pragma once

#include "cluster/membership/member_list.h"
#include "metadata/listing_peers.h"

namespace feedline::cluster {

/// What the owner sends to a member that has asked with `entry_limit`. Nothing if the member has to list the
/// folder itself.
std::optional<ListingMessage> response_to_message(const ListingPeers::Response& response,
                                                  std::uint64_t entry_limit);

/// `sent` must be no later than the moment at which the message's age was measured. The listing is null if
/// the message is malformed.
TimedListing listing_from_message(ListingMessage message, WallTime sent);

/// Thread-safe.
class SharedListings : public ListingPeers {
 public:
  explicit SharedListings(MemberList& members) : members_(members) {}

  Response get_listing(const SourceIdentity& identity, const std::string& prefix, const Request& request,
                       const Cancel& cancel) override;
  void put_listing(const SourceIdentity& identity, const std::string& prefix, const TimedListing& listed,
                   const Cancel& cancel) override;

 private:
  /// Null if this member is the owner.
  std::shared_ptr<PeerClient> owner_of(const SourceIdentity& identity, const std::string& prefix);

  MemberList& members_;
};

}  // namespace feedline::cluster
