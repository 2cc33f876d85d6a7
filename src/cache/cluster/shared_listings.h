// A folder is listed by the owner of its place, and the others get it from there. If the owner has no way to
// list it, whoever asked does, and leaves the listing with the owner. Listings are shared only within one
// identity.
#pragma once

#include "cache/catalog/listing_peers.h"
#include "cache/cluster/roster.h"

namespace feedline::cluster {

FolderListing as_message(const Listed& listed);

/// `sent` is no later than the moment at which the age was taken. Null if it is malformed.
Listed from_message(FolderListing message, WallTime sent);

/// Thread-safe.
class SharedListings : public ListingPeers {
 public:
  explicit SharedListings(Roster& roster) : roster_(roster) {}

  Listed get_listing(const Identity& identity, const std::string& prefix, WallTime since, Siblings siblings,
                     const Cancel& cancel) override;
  void put_listing(const Identity& identity, const std::string& prefix, const Listed& listed,
                   const Cancel& cancel) override;

 private:
  /// Null for this member.
  std::shared_ptr<Link> owner_of(const Identity& identity, const std::string& prefix);

  Roster& roster_;
};

}  // namespace feedline::cluster
