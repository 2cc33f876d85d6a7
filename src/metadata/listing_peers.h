#pragma once

#include "base/cancel.h"
#include "metadata/listing_cache.h"

namespace feedline {

/// The interface through which a catalog shares listings with the other members of a cluster. Listings are
/// shared only within one identity. Thread-safe.
class ListingPeers {
 public:
  enum class Siblings : std::uint8_t { skip, list_too };

  virtual ~ListingPeers() = default;

  /// Asks the folder's owner for a listing that was begun at `since` or later. Returns no listing if this
  /// member has to list the folder itself.
  virtual TimedListing get_listing(const SourceIdentity& identity, const std::string& prefix, WallTime since,
                                   Siblings siblings, const Cancel& cancel) = 0;

  /// Gives the folder's owner a listing that this member has made.
  virtual void put_listing(const SourceIdentity& identity, const std::string& prefix,
                           const TimedListing& listed, const Cancel& cancel) = 0;
};

}  // namespace feedline
