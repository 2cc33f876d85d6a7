#include "cluster/data/chunk_server.h"

#include <sys/stat.h>

#include <algorithm>
#include <deque>
#include <ranges>

#include "base/packing.h"

namespace feedline::cluster {
namespace {

/// How long a request waits for a fetch that this member has in flight. The requester then goes back to the
/// owner.
constexpr Duration kInFlightWaitTimeout = 20s;

/// Sending a smaller object costs the owner no more than a referral does.
constexpr std::uint64_t kMinReferredBytes = 16 * kKiB;

using Reason = Refusal::Reason;
using FirstAsked = PeerFetchOptions::FirstAsked;

/// The bytes of a chunk that are wanted.
ByteRange wanted_bytes(const Object& object, const WantedChunks& want, std::uint64_t chunk) {
  return want.part.value_or(object.bytes_of({.first = chunk, .count = 1}));
}

SharedBuffer read_through(View& view, const Object& object, std::uint64_t chunk,
                          const PeerResponseWriter& writer) {
  ReadOutput out(object.bytes_in(chunk));
  return view.fetcher().read(object, chunk * kChunkBytes, out, cancel_on_outage(view, writer.cancel()))
             ? out.take_slice().buffer
             : nullptr;
}

}  // namespace

/// All wants are fetched side by side, and answered in order.
Result<> ChunkServer::handle(const GetChunks& request, PeerResponseWriter& writer) {
  std::deque<Serving> all;
  FiberGroup fibers;
  for (const WantedChunks& want : request.wants) {
    Serving& serving = all.emplace_back(request, want);
    serving.refusal = admit(serving);
    serving.is_missing = serving.is_missing && !serving.refusal;
    if (serving.is_missing) {
      start_fetch(serving, fibers, writer.cancel());
    }
  }
  Result<> sent;
  for (Serving& serving : all) {
    if (serving.is_missing) {
      serving.fetched.wait(never_cancel);
    }
    sent = sent.and_then([&] { return respond(serving, writer); });
  }
  return sent;
}

MaybeRefusal ChunkServer::admit(Serving& serving) {
  const GetChunks& request = serving.request;
  const WantedChunks& want = serving.want;
  if (!is_valid(want)) {
    return Refusal();
  }
  if (request.effort != MissPolicy::prefetch && !authorize(serving.object, request.reader, want.is_proven)) {
    return Refusal{.reason = Reason::unauthorized};
  }
  if (request.effort >= MissPolicy::fetch) {
    serving.is_missing = !disk_cache_.contains(serving.object, want.run);
    serving.resolved = view_resolver_.resolve_for_read(request.reader, serving.object, want.request);
    if (serving.is_missing && serving.resolved.has_other_credentials && !want.is_proven) {
      return Refusal{.reason = Reason::unauthorized};
    }
    if (serving.is_missing && !serving.resolved.reaches_source && request.effort == MissPolicy::prefetch) {
      return Refusal();
    }
  }
  if (const MemberId holder = want.may_refer ? refer(serving) : 0; holder != 0) {
    return Refusal{.reason = Reason::referred, .holder = holder};
  }
  return std::nullopt;
}

/// A small object is referred only if a reader waits for it. A prefetch takes many objects from all owners,
/// so it overloads none, and would lose its batches.
MemberId ChunkServer::refer(const Serving& serving) {
  using enum FanOutTree::TreeRoot;
  const Object& object = serving.object;
  const auto root = serving.is_missing && !serving.resolved.reaches_source ? first_requester : owner;
  const bool is_worthwhile = root == first_requester || !object.is_small() ||
                             (serving.want.is_awaited && object.size >= kMinReferredBytes);
  if (!is_worthwhile || (serving.request.effort == MissPolicy::cached_only &&
                         !disk_cache_.contains(object, serving.want.run))) {
    return 0;
  }
  return fan_out_.refer(object.id() + pack(serving.want.run), serving.request.asker, root,
                        SteadyClock::now());
}

/// All chunks are fetched before any is sent, so that a slow requester holds up no other reader of them.
void ChunkServer::start_fetch(Serving& serving, FiberGroup& fibers, const Cancel& cancel) {
  const MissPolicy miss_policy = serving.request.effort;
  View& view = *serving.resolved.view;
  const auto fetch = [&serving, &view, &cancel, miss_policy] {
    const bool is_sent = miss_policy != MissPolicy::prefetch;
    const Fetcher::FetchOptions options{
        .admission = {.protected_prefix = serving.want.spared},
        .allow_overflow = is_sent,
        .wait_for_others = is_sent,
        .peer = {.first_asked = miss_policy == MissPolicy::fetch_for_zone ? FirstAsked::owner
                                                                          : FirstAsked::earlier_owners,
                 .is_authorized = serving.want.is_proven,
                 .is_awaited = serving.want.is_awaited}};
    serving.fetched.set_value(
        view.fetcher().fetch(serving.object, serving.want.run, options, cancel_on_outage(view, cancel)));
  };
  // Batches and prefetches keep to the source's window. A fetch for a zone takes no place in it, since it
  // waits for a place in the owner's, and two members would then wait for each other.
  bool is_started = false;
  if (serving.request.wants.size() > 1 || miss_policy == MissPolicy::prefetch) {
    const unsigned weight = request_weight(serving.object.bytes_of(serving.want.run).length);
    is_started = miss_policy == MissPolicy::fetch_for_zone
                     ? fibers.spawn(fetch)
                     : view.scheduler().submit(
                           miss_policy == MissPolicy::prefetch ? Priority::prefetch : Priority::requested,
                           weight, fetch, cancel);
  }
  if (!is_started) {
    fetch();
  }
}

Result<> ChunkServer::respond(Serving& serving, PeerResponseWriter& writer) {
  const Object& object = serving.object;
  const WantedChunks& want = serving.want;
  const Result<Fetcher::FetchStatus> fetched = serving.fetched.peek().value_or(Fetcher::FetchStatus::cached);
  if (serving.refusal || !fetched) {
    return writer.send(serving.refusal.value_or(Refusal()));
  }
  if (serving.is_missing) {
    authorize(object, serving.request.reader, want.is_proven);
  }
  const bool is_full = fetched == Fetcher::FetchStatus::no_room;
  if (serving.request.effort == MissPolicy::prefetch) {
    return is_full ? writer.send(Refusal{.reason = Reason::cache_full})
                   : writer.send(Ack{.was_cached = !serving.is_missing});
  }
  for (const std::uint64_t chunk : std::views::iota(want.run.first, want.run.first + want.run.count)) {
    if (!FL_TRY(send_chunk(serving, chunk, writer))) {
      return writer.send(Refusal());
    }
    resources_.counters.sent_to_peers_bytes += wanted_bytes(object, want, chunk).length;
  }
  disk_cache_.record_read(object, serving.is_missing ? object.bytes_of(want.run).length : 0,
                          serving.resolved.view ? serving.resolved.view->fetcher().tenant() : nullptr);
  if (ViewPeers* peers = is_full ? serving.resolved.view->peers() : nullptr;
      peers != nullptr && peers->is_owner(object, want.run.first)) {
    peers->hand_over(object, want.run, want.spared, writer.cancel());
  }
  return {};
}

/// Tries the disk cache, then memory, then the source, and last the disk cache again, in case a fetch has
/// just put the chunk there.
Result<bool> ChunkServer::send_chunk(const Serving& serving, std::uint64_t chunk,
                                     PeerResponseWriter& writer) {
  if (FL_TRY(send_cached(serving, chunk, writer))) {
    return true;
  }
  const ViewResolver::ResolvedView& resolved = serving.resolved;
  SharedBuffer bytes = find_in_memory(serving, chunk, writer.cancel());
  if (!bytes && resolved.view && resolved.reaches_source &&
      (!resolved.has_other_credentials || serving.want.is_proven)) {
    bytes = read_through(*resolved.view, serving.object, chunk, writer);
  }
  if (!bytes) {
    return send_cached(serving, chunk, writer);
  }
  const ByteRange range = wanted_bytes(serving.object, serving.want, chunk);
  const std::string_view wanted = bytes->view().substr(range.offset % kChunkBytes, range.length);
  return writer.send(ChunkHeader{checksums_of(wanted)}, wanted).transform([] { return true; });
}

/// The requester verifies the checksums, so a whole chunk can go from the file to the socket without being
/// read here.
Result<bool> ChunkServer::send_cached(const Serving& serving, std::uint64_t chunk,
                                      PeerResponseWriter& writer) {
  const PrincipalId principal = principal_id(serving.request.reader.principal);
  const ByteRange range = wanted_bytes(serving.object, serving.want, chunk);
  std::optional<DiskCache::ChunkLocation> location = disk_cache_.locate(serving.object, chunk);
  if (!location || !std::ranges::contains(location->principals, principal)) {
    return false;
  }
  struct stat file{};
  if (!serving.request.checks && !serving.want.part && ::fstat(location->file->get(), &file) == 0 &&
      std::cmp_greater_equal(file.st_size, location->position + range.length)) {
    return writer
        .send(ChunkHeader{std::move(location->checksums)}, *location->file, location->position, range.length)
        .transform([] { return true; });
  }
  std::string bytes(range.length, '\0');
  if (disk_cache_.read(serving.object, principal, range.offset, bytes) != DiskCache::ReadResult::hit) {
    return false;
  }
  return writer.send(ChunkHeader{checksums_of(bytes)}, bytes).transform([] { return true; });
}

SharedBuffer ChunkServer::find_in_memory(const Serving& serving, std::uint64_t chunk, const Cancel& cancel) {
  const PrincipalId principal = principal_id(serving.request.reader.principal);
  const bool may_wait = serving.request.effort == MissPolicy::wait_for_fetch;
  if (const auto flight = resources_.in_flight.find(chunk_key(serving.object, chunk))) {
    const Cancel timed_out = cancel_after(kInFlightWaitTimeout);
    const Cancel stop = [&] { return !may_wait || timed_out() || cancel(); };
    const FetchedBytes fetched = flight->arrived.wait(stop).value_or(FetchedBytes());
    if (fetched.bytes && (fetched.principal == principal || serving.want.is_proven)) {
      return fetched.bytes;
    }
  }
  return resources_.overflow.take(memory_key(serving.object, chunk, principal));
}

bool ChunkServer::authorize(const Object& object, const WireIdentity& identity, bool is_proven) {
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

Result<> ChunkServer::handle(const PutReplica& request, PeerResponseWriter& writer) {
  const Object object = object_of(request.reader, request.want);
  if (!is_valid(request.want)) {
    return writer.send(Refusal());
  }
  const auto resolved = view_resolver_.resolve_for_read(request.reader, object, request.want.request);
  if (resolved.has_other_credentials && !request.want.is_proven) {
    return writer.send(Refusal{.reason = Refusal::Reason::unauthorized});
  }
  authorize(object, request.reader, request.want.is_proven);
  // Mark the cached chunks first, so that they are not evicted to make room for the rest.
  disk_cache_.mark_as_replica({.object = object, .pinned_until = request.pinned_until},
                              request.want.run.first);
  const Fetcher::FetchOptions options{.admission = {.protected_prefix = request.want.spared,
                                                    .may_evict_active = request.even_busy,
                                                    .pinned_until = request.pinned_until},
                                      .wait_for_others = true,
                                      .peer = {.first_asked = FirstAsked::earlier_owners,
                                               .is_replica = true,
                                               .holder = request.holder,
                                               .is_authorized = request.want.is_proven}};
  const Result<Fetcher::FetchStatus> result = resolved.view->fetcher().fetch(
      object, request.want.run, options, cancel_on_outage(*resolved.view, writer.cancel()));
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

}  // namespace feedline::cluster
