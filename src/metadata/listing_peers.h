#pragma once

#include "base/cancel.h"
#include "metadata/listing_cache.h"
#include "metadata/listing_policy.h"

namespace feedline {

/// The interface through which a catalog shares listings with the other members of a cluster. Listings are
/// shared only within one identity. Thread-safe.
class ListingPeers {
 public:
  struct Request {
    WallTime since;              ///< The listing must have been begun at this time or later.
    bool with_siblings = false;  ///< The following sibling folders will be requested next.

    /// The owner doesn't list a folder with more entries than this.
    std::uint64_t entry_limit = kAllEntries;

    /// The requester's last listing, if any. The response has the same one if nothing has changed.
    std::shared_ptr<const Listing> known;
  };

  struct Response {
    TimedListing listed;
    bool is_over_limit =
        false;  ///< If this is false and there is no listing, the requester lists the folder.
  };

  using Listings = std::vector<std::pair<std::string, TimedListing>>;  ///< With the prefix of each.

  virtual ~ListingPeers() = default;

  /// Asks the folder's owner for its listing.
  virtual Response get_listing(const SourceIdentity& identity, const std::string& prefix,
                               const Request& request, const Cancel& cancel) = 0;

  /// Gives the folders' owners listings that this member has made.
  virtual void put_listings(const SourceIdentity& identity, const Listings& listings,
                            const Cancel& cancel) = 0;
};

}  // namespace feedline
