#include "cluster/data/peer_server.h"

#include <sys/stat.h>

#include <algorithm>
#include <ranges>

#include "base/packing.h"
#include "cluster/data/shared_listings.h"

namespace feedline::cluster {
namespace {

/// How long a request waits for a fetch that this member has in flight. The requester then goes back to the
/// owner.
constexpr Duration kInFlightWaitTimeout = 20s;

bool is_valid_range(const Object& object, ChunkRange range) {
  return range.count > 0 && range.count <= kChunksPerGroup && range.first < object.chunks() &&
         range.count <= object.chunks() - range.first;
}

Cancel cancel_on_outage(View& view, const PeerResponseWriter& writer) {
  return [&] { return view.in_outage() || writer.cancel()(); };
}

SharedBuffer read_through(View& view, const Object& object, std::uint64_t chunk,
                          const PeerResponseWriter& writer) {
  ReadOutput out(object.bytes_in(chunk));
  return view.fetcher().read(object, chunk * kChunkBytes, out, cancel_on_outage(view, writer))
             ? out.take_slice().buffer
             : nullptr;
}

}  // namespace

Result<> PeerServer::handle(const GetChunks& request, PeerResponseWriter& writer) {
  for (const WantedChunks& want : request.wants) {
    if (const MaybeRefusal refusal = FL_TRY(serve_chunks(request, want, writer))) {
      FL_TRY(writer.send(*refusal));
    }
  }
  return {};
}

Result<MaybeRefusal> PeerServer::serve_chunks(const GetChunks& request, const WantedChunks& want,
                                              PeerResponseWriter& writer) {
  const Object object = object_of(request.reader, want);
  if (!is_valid_range(object, want.run)) {
    return Refusal();
  }
  if (!authorize(object, request.reader, want.is_proven)) {
    return Refusal{.reason = Refusal::Reason::unauthorized};
  }

  ViewResolver::ResolvedView resolved;
  bool is_missing = false;
  if (request.effort >= MissPolicy::fetch_or_refer) {
    is_missing = !disk_cache_.contains(object, want.run);
    resolved = view_resolver_.resolve_for_read(request.reader, object, request.request);
    if (is_missing && resolved.has_other_credentials && !want.is_proven) {
      return Refusal{.reason = Refusal::Reason::unauthorized};
    }
    const FanOutTree::TreeRoot root = is_missing && !resolved.reaches_source
                                          ? FanOutTree::TreeRoot::first_requester
                                          : FanOutTree::TreeRoot::owner;
    const bool may_refer = request.effort == MissPolicy::fetch_or_refer &&
                           (!object.is_small() || root == FanOutTree::TreeRoot::first_requester);
    const MemberId holder =
        may_refer ? fan_out_.refer(object.id() + pack(want.run), request.asker, root, SteadyClock::now()) : 0;
    if (holder != 0) {
      return Refusal{.reason = Refusal::Reason::referred, .holder = holder};
    }
  }
  // Fetch all chunks before sending any, so that a slow requester holds up no other reader of these chunks.
  Result<Fetcher::FetchStatus> fetched = Fetcher::FetchStatus::cached;
  if (is_missing) {
    const Fetcher::FetchOptions options{.admission = {.protected_prefix = request.spared},
                                        .allow_overflow = true,
                                        .wait_for_others = true,
                                        .peer = {.is_replica = true, .is_authorized = want.is_proven}};
    fetched =
        resolved.view->fetcher().fetch(object, want.run, options, cancel_on_outage(*resolved.view, writer));
    if (!fetched) {
      return Refusal();
    }
    authorize(object, request.reader, want.is_proven);
  }

  for (const std::uint64_t chunk : std::views::iota(want.run.first, want.run.first + want.run.count)) {
    // Try the disk cache, then memory, then the source, and last the disk cache again, in case a fetch has
    // just put the chunk there.
    if (!FL_TRY(send_cached(request, object, chunk, writer))) {
      SharedBuffer bytes = find_in_memory(request, want, object, chunk, writer.cancel());
      if (!bytes && resolved.view && resolved.reaches_source &&
          (!resolved.has_other_credentials || want.is_proven)) {
        bytes = read_through(*resolved.view, object, chunk, writer);
      }
      if (bytes) {
        FL_TRY(writer.send(ChunkHeader{checksums_of(bytes->view())}, bytes->view()));
      } else if (!FL_TRY(send_cached(request, object, chunk, writer))) {
        return Refusal();
      }
    }
    resources_.counters.sent_to_peers_bytes += object.bytes_in(chunk);
  }
  disk_cache_.record_read(object, is_missing ? object.bytes_in(want.run.first, want.run.count) : 0);
  if (fetched == Fetcher::FetchStatus::no_room && resolved.view->peers() != nullptr) {
    resolved.view->peers()->hand_over(object, want.run, request.spared, writer.cancel());
  }
  return std::nullopt;
}

/// The requester verifies the checksums, so the bytes can go from the file to the socket without being read
/// here.
Result<bool> PeerServer::send_cached(const GetChunks& request, const Object& object, std::uint64_t chunk,
                                     PeerResponseWriter& writer) {
  const PrincipalId principal = principal_id(request.reader.principal);
  const std::uint64_t size = object.bytes_in(chunk);
  std::optional<DiskCache::ChunkLocation> location = disk_cache_.locate(object, chunk);
  if (!location || !std::ranges::contains(location->principals, principal)) {
    return false;
  }
  struct stat file{};
  if (!request.checks && ::fstat(location->file->get(), &file) == 0 &&
      std::cmp_greater_equal(file.st_size, location->position + size)) {
    return writer.send(ChunkHeader{std::move(location->checksums)}, *location->file, location->position, size)
        .transform([] { return true; });
  }
  std::string bytes(size, '\0');
  if (disk_cache_.read(object, principal, chunk * kChunkBytes, bytes) != DiskCache::ReadResult::hit) {
    return false;
  }
  return writer.send(ChunkHeader{std::move(location->checksums)}, bytes).transform([] { return true; });
}

SharedBuffer PeerServer::find_in_memory(const GetChunks& request, const WantedChunks& want,
                                        const Object& object, std::uint64_t chunk, const Cancel& cancel) {
  const PrincipalId principal = principal_id(request.reader.principal);
  const bool may_wait = request.effort == MissPolicy::wait_for_fetch;
  if (const auto flight = resources_.in_flight.find(chunk_key(object, chunk))) {
    const Cancel timed_out = cancel_after(kInFlightWaitTimeout);
    const Cancel stop = [&] { return !may_wait || timed_out() || cancel(); };
    const FetchedBytes fetched = flight->arrived.wait(stop).value_or(FetchedBytes());
    if (fetched.bytes && (fetched.principal == principal || want.is_proven)) {
      return fetched.bytes;
    }
  }
  return resources_.overflow.take(memory_key(object, chunk, principal));
}

bool PeerServer::authorize(const Object& object, const WireIdentity& identity, bool is_proven) {
  const PrincipalId principal = principal_id(identity.principal);
  const std::optional<CacheRecord> record = disk_cache_.find(object);
  if (!record || record->cached_bytes == 0 || std::ranges::contains(record->principals, principal)) {
    return true;
  }
  if (is_proven) {
    disk_cache_.add_principal(object, principal);
  }
  return is_proven;
}

Result<> PeerServer::handle(const PutReplica& request, PeerResponseWriter& writer) {
  const Object object = object_of(request.reader, request.want);
  if (!is_valid_range(object, request.want.run)) {
    return writer.send(Refusal());
  }
  const auto resolved = view_resolver_.resolve_for_read(request.reader, object, request.request);
  if (resolved.has_other_credentials && !request.want.is_proven) {
    return writer.send(Refusal{.reason = Refusal::Reason::unauthorized});
  }
  authorize(object, request.reader, request.want.is_proven);
  // Mark the cached chunks first, so that they are not evicted to make room for the rest.
  disk_cache_.mark_as_replica({.object = object, .pinned_until = request.pinned_until},
                              request.want.run.first);
  const Fetcher::FetchOptions options{
      .admission = {.protected_prefix = request.spared,
                    .may_evict_active = request.even_busy,
                    .pinned_until = request.pinned_until},
      .wait_for_others = true,
      .peer = {.is_replica = true, .holder = request.holder, .is_authorized = request.want.is_proven}};
  const Result<Fetcher::FetchStatus> result = resolved.view->fetcher().fetch(
      object, request.want.run, options, cancel_on_outage(*resolved.view, writer));
  if (result != Fetcher::FetchStatus::cached) {
    return writer.send(Refusal{.reason = result ? Refusal::Reason::cache_full : Refusal::Reason::absent});
  }
  authorize(object, request.reader, request.want.is_proven);
  disk_cache_.mark_as_replica({.object = object,
                               .principal = request.reader.principal,
                               .replicas = request.replicas,
                               .pinned_until = request.pinned_until},
                              request.want.run.first);
  return writer.send(Ack());
}

Result<> PeerServer::handle(const GetListing& request, PeerResponseWriter& writer) {
  const WallTime since = WallClock::now() - std::clamp(request.max_age, Duration(0), kForever);
  ListingPeers::Response response{
      .listed = listings_.find({.origin = request.reader.origin, .principal = request.reader.principal},
                               request.prefix, this)};
  const TimedListing& listed = response.listed;
  if (!listed.listing || listed.time == WallTime() || listed.time < since || listed.time > WallClock::now()) {
    const std::shared_ptr<View> view = view_resolver_.resolve_for_listing(request.reader, request.prefix);
    const ListingPeers::Request wanted{
        .since = since, .with_siblings = request.with_siblings, .entry_limit = request.entry_limit};
    response = view ? view->catalog().list_for_peer(request.prefix, wanted, cancel_on_outage(*view, writer))
                    : ListingPeers::Response();
  }
  std::optional<ListingMessage> message = response_to_message(response, request.entry_limit);
  return message ? writer.send(*std::move(message)) : writer.send(Refusal());
}

Result<> PeerServer::handle(PutListing request, PeerResponseWriter& writer) {
  // The message may have been in transit for as long as kPeerTimeout.
  const WallTime sent = WallClock::now() - kPeerTimeout;
  if (const TimedListing listed = listing_from_message(std::move(request.listing), sent); listed.listing) {
    listings_.put({.origin = request.reader.origin, .principal = request.reader.principal}, request.prefix,
                  listed);
  }
  return writer.send(Ack());
}

}  // namespace feedline::cluster
