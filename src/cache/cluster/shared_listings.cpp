#include "cache/cluster/shared_listings.h"

#include <utility>

namespace feedline::cluster {

FolderListing as_message(const Listed& listed) {
  return {.rows = std::string(listed.listing->row_bytes()),
          .text = std::string(listed.listing->text()),
          .age = WallClock::now() - listed.time,
          .is_complete = true};
}

Listed from_message(FolderListing message, WallTime sent) {
  std::optional<Listing> listing = Listing::decode(message.rows, std::move(message.text));
  if (!listing || !message.is_complete) {
    return {};
  }
  return {.listing = std::make_shared<const Listing>(*std::move(listing)),
          .time = sent - std::clamp(message.age, Duration(0), kForever)};
}

Listed SharedListings::get_listing(const Identity& identity, const std::string& prefix, WallTime since,
                                   Siblings siblings, const Cancel& cancel) {
  const std::shared_ptr<Link> owner = owner_of(identity, prefix);
  if (!owner) {
    return {};
  }
  const WallTime sent = WallClock::now();
  since = std::min(since, sent);
  Message answer =
      owner
          ->ask(GetListing{.reader = {.origin = identity.origin, .principal = identity.principal},
                           .prefix = prefix,
                           .max_age = sent - since,
                           .with_siblings = siblings == Siblings::list_too},
                cancel)
          .value_or(Refusal());
  auto* message = std::get_if<FolderListing>(&answer);
  Listed listed = message != nullptr ? from_message(std::move(*message), sent) : Listed();
  listed.time = std::max(listed.time, since);
  return listed;
}

void SharedListings::put_listing(const Identity& identity, const std::string& prefix, const Listed& listed,
                                 const Cancel& cancel) {
  if (const std::shared_ptr<Link> owner = owner_of(identity, prefix);
      owner && listed.listing->memory_bytes() < kMaxMessageBytes) {
    std::ignore =
        owner->ask(PutListing{.reader = {.origin = identity.origin, .principal = identity.principal},
                              .prefix = prefix,
                              .listing = as_message(listed)},
                   cancel);
  }
}

std::shared_ptr<Link> SharedListings::owner_of(const Identity& identity, const std::string& prefix) {
  return roster_.lineup()->ranked(place_of_listing(identity.origin, prefix), 1).front().link;
}

}  // namespace feedline::cluster
