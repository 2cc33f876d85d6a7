#include "cluster/data/listing_server.h"

#include "base/packing.h"

namespace feedline::cluster {
namespace {

/// Sending an entry costs far less than listing it, so a listing that exists is sent even if it is this many
/// times larger than the requester would have made one.
constexpr std::uint64_t kSentEntriesPerListedEntry = 32;

/// A smaller listing is not worth the round trip of a referral.
constexpr std::uint64_t kMinReferredListingBytes = 256 * kKiB;

constexpr std::uint64_t kSentPageBytes = 256 * kKiB;

/// How long a request waits for a listing that this member is receiving. The requester then goes back to the
/// owner.
constexpr Duration kArrivalTimeout = 1min;

/// If a page turns out damaged, the response ends early, and the requester finds the fingerprint wrong.
Result<> send_listing(const Listing& listing, ListingHeader header, PeerResponseWriter& writer) {
  header.bytes = listing.totals().bytes;
  header.has_marker = listing.has_marker();
  FL_TRY(writer.send(header));
  ListingPage page;
  for (Listing::Cursor cursor(listing); header.holder == 0 && cursor.advance().value_or(false);) {
    page.append(cursor.page(), cursor.index());
    if (page.bytes() >= kSentPageBytes) {
      FL_TRY(writer.send(message_of(std::exchange(page, {}))));
    }
  }
  return page.size() > 0 ? writer.send(message_of(page)) : Result<>();
}

}  // namespace

TimedListing ListingServer::find(const WireIdentity& identity, const std::string& prefix) {
  return listings_.find({.origin = identity.origin, .principal = identity.principal}, prefix, this);
}

Result<> ListingServer::handle(const GetListing& request, PeerResponseWriter& writer) {
  const WallTime since = WallClock::now() - std::clamp(request.max_age, Duration(0), kForever);
  ListingPeers::Response response{.listed = find(request.reader, request.prefix)};
  const TimedListing& listed = response.listed;
  if (!listed.listing || listed.time == WallTime() || listed.time < since || listed.time > WallClock::now()) {
    const std::shared_ptr<View> view = view_resolver_.resolve_for_listing(request.reader, request.prefix);
    const ListingPeers::Request wanted{
        .since = since, .with_siblings = request.with_siblings, .entry_limit = request.entry_limit};
    response =
        view ? view->catalog().list_for_peer(request.prefix, wanted, cancel_on_outage(*view, writer.cancel()))
             : ListingPeers::Response();
  }
  const std::uint64_t fingerprint = listed.listing ? listed.listing->fingerprint().value_or(0) : 0;
  ListingHeader header{.age = WallClock::now() - listed.time, .fingerprint = fingerprint};
  if (fingerprint != 0 && fingerprint == request.known) {
    return writer.send(ListingUnchanged{header.age});
  }
  if (response.is_over_limit ||
      (listed.listing && listed.listing->size() / kSentEntriesPerListedEntry > request.entry_limit)) {
    return writer.send(Refusal{.reason = Refusal::Reason::over_limit});
  }
  if (fingerprint == 0) {
    return writer.send(Refusal());
  }
  // Each zone has a tree of its own, and the first to ask is its root.
  if (request.asker != 0 && listed.listing->totals().bytes >= kMinReferredListingBytes) {
    header.holder = fan_out_.refer(pack(fingerprint) + request.zone, request.asker,
                                   FanOutTree::TreeRoot::first_requester, SteadyClock::now());
  }
  return send_listing(*listed.listing, header, writer);
}

Result<> ListingServer::handle(const CopyListing& request, PeerResponseWriter& writer) {
  const auto matches = [&](const std::shared_ptr<const Listing>& listing) {
    return listing && listing->fingerprint() == request.fingerprint;
  };
  std::shared_ptr<const Listing> listing = find(request.reader, request.prefix).listing;
  if (!matches(listing)) {
    const Cancel timed_out = cancel_after(kArrivalTimeout);
    listing = shared_.await_arrival(request.reader, request.prefix,
                                    [&] { return timed_out() || writer.cancel()(); });
  }
  return matches(listing) ? send_listing(*listing, {.fingerprint = request.fingerprint}, writer)
                          : writer.send(Refusal());
}

Result<> ListingServer::handle(const PutListings& request, PeerResponseWriter& writer) {
  // The message may have been in transit for as long as kPeerTimeout.
  const WallTime sent = WallClock::now() - kPeerTimeout;
  MissingListings missing;
  for (std::size_t position = 0; position < request.folders.size(); ++position) {
    const PutListings::Folder& folder = request.folders[position];
    std::shared_ptr<const Listing> listing = find(request.reader, folder.prefix).listing;
    if (auto page =
            folder.entries ? ListingPage::decode(folder.entries->rows, folder.entries->text) : std::nullopt) {
      listing = std::make_shared<const Listing>(*std::move(page));
    }
    if (listing && listing->fingerprint() == folder.fingerprint) {
      listings_.put({.origin = request.reader.origin, .principal = request.reader.principal}, folder.prefix,
                    {.listing = listing, .time = sent - std::clamp(folder.age, Duration(0), kForever)});
    } else {
      missing.positions.push_back(position);
    }
  }
  return writer.send(missing);
}

}  // namespace feedline::cluster
