#include "read/fetcher.h"

namespace feedline {
namespace {

void copy_from(const ChunkBytes& chunk, std::uint64_t offset, std::span<char> out) {
  chunk->copy(out.data(), out.size(), offset % kChunkBytes);
}

}  // namespace

Fetcher::Fetcher(const FetchResources& shared, const SourceIdentity& identity, Source& source,
                 AuthCache& auth_cache, ChunkPeers* peers, Meter& meter)
    : shared_(shared),
      principal_(principal_id(identity.principal)),
      source_(source),
      auth_cache_(auth_cache),
      peers_(peers),
      meter_(meter) {}

Result<bool> Fetcher::read_cached(const Object& object, std::uint64_t offset, std::span<char> out,
                                  const Cancel& cancel) {
  if (read_local(object, offset, out) != DiskCache::ReadResult::hit) {
    return false;
  }
  FL_TRY(auth_cache_.check(object, cancel));
  return true;
}

Result<> Fetcher::read(const Object& object, std::uint64_t offset, std::span<char> out,
                       const Cancel& cancel) {
  const std::uint64_t chunk = offset / kChunkBytes;
  for (;;) {
    auto [leader, flight] = shared_.in_flight.join(chunk_key(object, chunk));
    if (leader) {
      const DiskCache::ReadResult found = read_local(object, offset, out);
      if (found == DiskCache::ReadResult::hit) {
        return auth_cache_.check(object, cancel);
      }
      if (found == DiskCache::ReadResult::unauthorized) {
        FL_TRY(authorize(object, cancel));
        continue;
      }
      PendingChunk pending{
          .chunk = chunk, .leader = std::move(leader), .reservation = reserve(object, chunk, {})};
      if (!FL_TRY(download(object, {&pending, 1}, {}, cancel)) && peers_ != nullptr) {
        place_on_peer(object, {.first = chunk, .count = 1}, {.allow_overflow = true}, cancel);
      }
    }
    const std::optional<FetchedBytes> result = flight->result.wait(cancel);
    if (!result) {
      return cancelled();
    }
    if (result->bytes && result->principal == principal_) {
      copy_from(result->bytes, offset, out);
      shared_.overflow.take(overflow_key(object, chunk, principal_));
      return peers_ != nullptr ? auth_cache_.check(object, cancel) : Result<>();
    }
  }
}

Result<Fetcher::FetchStatus> Fetcher::fetch(const Object& object, ChunkRange range,
                                            const FetchOptions& options, const Cancel& cancel) {
  for (;;) {
    const std::optional<CacheRecord> record = shared_.disk_cache.find(object);
    if (record && record->cached_bytes > 0 && !std::ranges::contains(record->principals, principal_)) {
      FL_TRY(authorize(object, cancel));
    }
    FetchesOfOthers others;
    const FetchStatus status = FL_TRY(fetch_missing(object, range, options, others, cancel));
    if (status == FetchStatus::no_room && peers_ != nullptr && !options.wait_for_others) {
      return place_on_peer(object, range, options, cancel);
    }
    if (status == FetchStatus::no_room || !options.wait_for_others || others.empty()) {
      return status;
    }
    for (const auto& flight : others) {
      if (!flight->result.wait(cancel)) {
        return cancelled();
      }
    }
  }
}

void Fetcher::release_overflow(const Object& object, std::uint64_t chunks) {
  for (std::uint64_t chunk = 0; chunk < std::min(chunks, object.chunks()); ++chunk) {
    shared_.overflow.take(overflow_key(object, chunk, principal_));
  }
}

bool Fetcher::is_fully_cached(const Object& object) {
  const std::optional<CacheRecord> record = shared_.disk_cache.find(object);
  return object.size == 0 || (record && record->cached_bytes == object.size &&
                              std::ranges::contains(record->principals, principal_));
}

DiskCache::ReadResult Fetcher::read_local(const Object& object, std::uint64_t offset, std::span<char> out) {
  const Stopwatch::Interval reading(meter_.disk_wait);
  const DiskCache::ReadResult found = shared_.disk_cache.read(object, principal_, offset, out);
  if (found == DiskCache::ReadResult::hit) {
    return found;
  }
  const ChunkBytes overflowed = shared_.overflow.take(overflow_key(object, offset / kChunkBytes, principal_));
  if (!overflowed) {
    return found;
  }
  copy_from(overflowed, offset, out);
  return DiskCache::ReadResult::hit;
}

/// For an object that another principal has cached: this principal may read it too if the source shows it the
/// same version.
Result<> Fetcher::authorize(const Object& object, const Cancel& cancel) {
  const Instant sent_at = shared_.clock.now();
  const Result<ObjectInfo> current = source_.stat(object.key, cancel);
  if (current ? current->version != object.version : current.error().kind == ErrorKind::not_found) {
    return fail(ErrorKind::stale, "the object has changed");
  }
  FL_TRY(current);
  auth_cache_.record_accepted(sent_at, object.key);
  shared_.disk_cache.add_principal(object, principal_);
  return {};
}

Result<Fetcher::FetchStatus> Fetcher::fetch_missing(const Object& object, ChunkRange range,
                                                    const FetchOptions& options, FetchesOfOthers& others,
                                                    const Cancel& cancel) {
  FetchStatus status = FetchStatus::cached;
  std::vector<PendingChunk> chunks;
  const std::uint64_t end = std::min(range.first + range.count, object.chunks());
  for (std::uint64_t chunk = range.first; chunk < end; ++chunk) {
    auto [leader, flight] = shared_.in_flight.join(chunk_key(object, chunk));
    if (!leader) {
      others.push_back(std::move(flight));
      continue;
    }
    if (shared_.disk_cache.contains(object, chunk) ||
        (options.allow_overflow && shared_.overflow.contains(overflow_key(object, chunk, principal_)))) {
      continue;
    }
    PendingChunk pending{
        .chunk = chunk, .leader = std::move(leader), .reservation = reserve(object, chunk, options)};
    if (!pending.reservation) {
      status = FetchStatus::no_room;
      pending.memory = options.allow_overflow ? shared_.overflow.reserve(object.bytes_in(chunk)) : nullptr;
    }
    if (!pending.reservation && !pending.memory) {
      break;
    }
    chunks.push_back(std::move(pending));
  }
  for (std::span<PendingChunk> rest = chunks; !rest.empty();) {
    std::size_t adjacent = 1;
    while (adjacent < rest.size() && rest[adjacent].chunk == rest.front().chunk + adjacent &&
           (peers_ == nullptr || rest[adjacent].chunk % kChunksPerGroup != 0)) {
      ++adjacent;
    }
    if (!FL_TRY(download(object, rest.first(adjacent), options, cancel))) {
      status = FetchStatus::no_room;
    }
    rest = rest.subspan(adjacent);
  }
  return status;
}

Result<bool> Fetcher::download(const Object& object, std::span<PendingChunk> chunks,
                               const FetchOptions& options, const Cancel& cancel) {
  bool is_cached = true;
  bool from_peer = true;
  bool is_for_owner = false;
  // Holds chunks that are fetched for their owner, since the disk cache may evict them before the owner has
  // collected them. They are one chunk group at most.
  std::vector<ChunkBytes> held_for_owner;
  const auto on_chunk = [&](std::string arrived) {
    const auto bytes = std::make_shared<const std::string>(std::move(arrived));
    if (is_for_owner) {
      shared_.overflow.put_weak(overflow_key(object, chunks.front().chunk, principal_),
                                held_for_owner.emplace_back(bytes));
    }
    is_cached = finish_chunk(object, std::move(chunks.front()), bytes, from_peer) && is_cached;
    chunks = chunks.subspan(1);
    if (is_cached && options.on_cached) {
      options.on_cached(bytes->size());
    }
  };
  ChunkRange rest{.first = chunks.front().chunk, .count = chunks.size()};
  if (peers_ != nullptr) {
    const auto on_peer_chunk = [&](std::string bytes) {
      shared_.counters.peer_bytes += bytes.size();
      on_chunk(std::move(bytes));
    };
    PeerFetch from_peers{.object = object,
                         .rest = rest,
                         .options = options.peer,
                         .admission = options.admission,
                         .on_chunk = on_peer_chunk,
                         .authorize = [&] { return authorize(object, cancel); },
                         .cancel = cancel};
    is_for_owner = FL_TRY(peers_->fetch_from_peers(from_peers));
    rest = from_peers.rest;
  }
  from_peer = false;
  if (rest.count > 0) {
    FL_TRY(download_from_source(object, rest, on_chunk, cancel));
  }
  if (rest.count > 0 && is_for_owner) {
    peers_->hand_over(object, rest, options.admission.protected_prefix, cancel);
  }
  return is_cached;
}

Result<> Fetcher::download_from_source(const Object& object, ChunkRange range,
                                       const std::function<void(std::string)>& on_chunk,
                                       const Cancel& cancel) {
  const ReadRequest request{.key = object.key,
                            .version = object.version,
                            .size = object.size,
                            .offset = range.first * kChunkBytes,
                            .length = object.bytes_in(range.first, range.count)};
  const Instant sent_at = shared_.clock.now();
  std::uint64_t chunk = range.first;
  std::string buffer;
  MemoryBudget::Allocation memory;

  const ByteSink sink = [&](std::string_view bytes) -> Result<> {
    // Memory is taken only when bytes arrive, so that requests which are waiting in an outage hold none.
    if (!memory) {
      memory = shared_.download_buffers.acquire(std::min(kChunkBytes, request.length), cancel);
      if (!memory) {
        return cancelled();
      }
      auth_cache_.record_accepted(sent_at, object.key);
    }
    shared_.counters.fetched_bytes += bytes.size();
    while (!bytes.empty()) {
      const std::uint64_t size = object.bytes_in(chunk);
      const std::string_view part = bytes.substr(0, size - buffer.size());
      buffer.reserve(size);
      buffer.append(part);
      bytes.remove_prefix(part.size());
      if (buffer.size() == size) {
        on_chunk(std::exchange(buffer, {}));
        ++chunk;
      }
    }
    return {};
  };
  return source_.read(request, sink, cancel);
}

DiskSpace::ReservationPtr Fetcher::reserve(const Object& object, std::uint64_t chunk,
                                           const FetchOptions& options) {
  AdmissionOptions admission = options.admission;
  admission.is_copy = peers_ != nullptr && !options.peer.is_replica && !peers_->is_owner(object, chunk);
  return shared_.disk_cache.reserve(object.bytes_in(chunk), admission);
}

/// This member has no room, but the cluster may have some. So a bulk fetch continues until the cluster is
/// full too.
Fetcher::FetchStatus Fetcher::place_on_peer(const Object& object, ChunkRange range,
                                            const FetchOptions& options, const Cancel& cancel) {
  if (!options.allow_overflow) {
    return peers_->place_elsewhere(object, range, options.admission, {}, cancel) ? FetchStatus::cached
                                                                                 : FetchStatus::no_room;
  }
  if (peers_->is_owner(object, range.first)) {
    peers_->hand_over(object, range, options.admission.protected_prefix, cancel);
  }
  return FetchStatus::no_room;
}

bool Fetcher::finish_chunk(const Object& object, PendingChunk pending, const ChunkBytes& bytes,
                           bool from_peer) {
  bool is_cached = false;
  if (pending.reservation) {
    const Stopwatch::Interval writing(shared_.counters.disk_write_time);
    is_cached = shared_.disk_cache.write(object, pending.chunk, *bytes, principal_, pending.reservation);
  }
  if (!is_cached) {
    shared_.overflow.put(overflow_key(object, pending.chunk, principal_), bytes, std::move(pending.memory));
  }
  pending.leader->set_result({.bytes = bytes, .principal = principal_});
  shared_.meters.record_fetch({.object = object,
                               .chunk = pending.chunk,
                               .from_peer = from_peer,
                               .is_cached = is_cached,
                               .cache_is_full = shared_.disk_cache.is_nearly_full()});
  return is_cached;
}

}  // namespace feedline
