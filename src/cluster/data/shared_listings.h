// A folder is listed by the member that owns its listing, and the others get the listing from there. If the
// owner has no credentials to list it, the requester lists it, and sends the result to the owner. Listings
// are shared only within one identity, and their entries travel only to a member that lacks them.
#pragma once

#include "base/single_flight.h"
#include "cluster/membership/member_list.h"
#include "metadata/listing_peers.h"

namespace feedline::cluster {

PageMessage message_of(const ListingPage& page);

/// Thread-safe.
class SharedListings : public ListingPeers {
 public:
  SharedListings(MemberList& members, ListingFiles& files) : members_(members), files_(files) {}

  Response get_listing(const SourceIdentity& identity, const std::string& prefix, const Request& request,
                       const Cancel& cancel) override;
  void put_listings(const SourceIdentity& identity, const Listings& listings, const Cancel& cancel) override;

  /// Waits for the folder's listing if this member is receiving it. Otherwise null.
  std::shared_ptr<const Listing> await_arrival(const WireIdentity& identity, const std::string& prefix,
                                               const Cancel& cancel);

 private:
  /// A response to a GetListing or a CopyListing.
  struct Received {
    PeerMessage first = Refusal();
    std::shared_ptr<const Listing> listing;  // Null unless all pages have arrived.
  };

  Received receive(PeerClient& client, const PeerMessage& request, const Cancel& cancel);
  Response get_from_owner(PeerClient& owner, GetListing call, const Request& request, const Cancel& cancel);

  /// Null if this member is the owner.
  std::shared_ptr<PeerClient> owner_of(const SourceIdentity& identity, const std::string& prefix);

  MemberList& members_;
  ListingFiles& files_;
  SingleFlight<std::shared_ptr<const Listing>> arrivals_;
};

}  // namespace feedline::cluster
