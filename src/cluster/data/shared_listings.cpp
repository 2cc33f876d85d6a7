#include "cluster/data/shared_listings.h"

#include <utility>

namespace feedline::cluster {
namespace {

/// Sending an entry costs far less than listing it, so a listing that exists is sent even if it is this many
/// times larger than the requester would have made one.
constexpr std::uint64_t kSentEntriesPerListedEntry = 32;

/// Nothing if the listing is too large for a message, or damaged.
std::optional<ListingMessage> listing_to_message(const TimedListing& listed) {
  if (listed.listing->totals().bytes >= kMaxMessageBytes) {
    return std::nullopt;
  }
  const Result<ListingPage> page = listed.listing->read_all();
  if (!page) {
    return std::nullopt;
  }
  return ListingMessage{.rows = std::string(page->row_bytes()),
                        .text = std::string(page->text()),
                        .age = WallClock::now() - listed.time,
                        .is_complete = true};
}

}  // namespace

std::optional<ListingMessage> response_to_message(const ListingPeers::Response& response,
                                                  std::uint64_t entry_limit) {
  const std::shared_ptr<const Listing>& listing = response.listed.listing;
  if (response.is_over_limit || (listing && listing->size() / kSentEntriesPerListedEntry > entry_limit)) {
    return ListingMessage{.is_over_limit = true};
  }
  return listing ? listing_to_message(response.listed) : std::nullopt;
}

TimedListing listing_from_message(ListingMessage message, WallTime sent) {
  std::optional<ListingPage> page = ListingPage::decode(message.rows, std::move(message.text));
  if (!page || !message.is_complete) {
    return {};
  }
  return {.listing = std::make_shared<const Listing>(*std::move(page)),
          .time = sent - std::clamp(message.age, Duration(0), kForever)};
}

ListingPeers::Response SharedListings::get_listing(const SourceIdentity& identity, const std::string& prefix,
                                                   const Request& request, const Cancel& cancel) {
  const std::shared_ptr<PeerClient> owner = owner_of(identity, prefix);
  if (!owner) {
    return {};
  }
  const WallTime sent = WallClock::now();
  const WallTime since = std::min(request.since, sent);
  const GetListing call{.reader = {.origin = identity.origin, .principal = identity.principal},
                        .prefix = prefix,
                        .max_age = sent - since,
                        .with_siblings = request.with_siblings,
                        .entry_limit = request.entry_limit};
  PeerMessage response = owner->call_unary(call, cancel).value_or(Refusal());
  auto* message = std::get_if<ListingMessage>(&response);
  if (message == nullptr || message->is_over_limit) {
    return {.is_over_limit = message != nullptr && request.entry_limit != kAllEntries};
  }
  TimedListing listed = listing_from_message(std::move(*message), sent);
  listed.time = std::max(listed.time, since);
  return {.listed = std::move(listed)};
}

void SharedListings::put_listing(const SourceIdentity& identity, const std::string& prefix,
                                 const TimedListing& listed, const Cancel& cancel) {
  const std::shared_ptr<PeerClient> owner = owner_of(identity, prefix);
  if (std::optional<ListingMessage> message = owner ? listing_to_message(listed) : std::nullopt) {
    PutListing request{.reader = {.origin = identity.origin, .principal = identity.principal},
                       .prefix = prefix,
                       .listing = *std::move(message)};
    std::ignore = owner->call_unary(std::move(request), cancel);
  }
}

std::shared_ptr<PeerClient> SharedListings::owner_of(const SourceIdentity& identity,
                                                     const std::string& prefix) {
  return members_.snapshot()->ranked(placement_key_of_listing(identity.origin, prefix), 1).front().client;
}

}  // namespace feedline::cluster
