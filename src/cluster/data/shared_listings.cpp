#include "cluster/data/shared_listings.h"

#include <utility>

namespace feedline::cluster {

ListingMessage listing_to_message(const TimedListing& listed) {
  return {.rows = std::string(listed.listing->row_bytes()),
          .text = std::string(listed.listing->text()),
          .age = WallClock::now() - listed.time,
          .is_complete = true};
}

TimedListing listing_from_message(ListingMessage message, WallTime sent) {
  std::optional<Listing> listing = Listing::decode(message.rows, std::move(message.text));
  if (!listing || !message.is_complete) {
    return {};
  }
  return {.listing = std::make_shared<const Listing>(*std::move(listing)),
          .time = sent - std::clamp(message.age, Duration(0), kForever)};
}

TimedListing SharedListings::get_listing(const SourceIdentity& identity, const std::string& prefix,
                                         WallTime since, Siblings siblings, const Cancel& cancel) {
  const std::shared_ptr<PeerClient> owner = owner_of(identity, prefix);
  if (!owner) {
    return {};
  }
  const WallTime sent = WallClock::now();
  since = std::min(since, sent);
  const GetListing request{.reader = {.origin = identity.origin, .principal = identity.principal},
                           .prefix = prefix,
                           .max_age = sent - since,
                           .with_siblings = siblings == Siblings::list_too};
  PeerMessage response = owner->call_unary(request, cancel).value_or(Refusal());
  auto* message = std::get_if<ListingMessage>(&response);
  TimedListing listed = message != nullptr ? listing_from_message(std::move(*message), sent) : TimedListing();
  listed.time = std::max(listed.time, since);
  return listed;
}

void SharedListings::put_listing(const SourceIdentity& identity, const std::string& prefix,
                                 const TimedListing& listed, const Cancel& cancel) {
  const std::shared_ptr<PeerClient> owner = owner_of(identity, prefix);
  if (owner && listed.listing->memory_bytes() < kMaxMessageBytes) {
    PutListing request{.reader = {.origin = identity.origin, .principal = identity.principal},
                       .prefix = prefix,
                       .listing = listing_to_message(listed)};
    std::ignore = owner->call_unary(std::move(request), cancel);
  }
}

std::shared_ptr<PeerClient> SharedListings::owner_of(const SourceIdentity& identity,
                                                     const std::string& prefix) {
  return members_.snapshot()->ranked(placement_key_of_listing(identity.origin, prefix), 1).front().client;
}

}  // namespace feedline::cluster
