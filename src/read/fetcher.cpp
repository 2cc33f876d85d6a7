#include "read/fetcher.h"

namespace feedline {

Fetcher::Fetcher(FetchResources& shared, const SourceIdentity& identity, Source& source, Scheduler& scheduler,
                 AuthCache& auth_cache, ChunkPeers* peers, Meter& meter)
    : shared_(shared),
      principal_(principal_id(identity.principal)),
      tenant_(shared.disk_cache.tenants().of(identity.tenant)),
      source_(source),
      scheduler_(scheduler),
      auth_cache_(auth_cache),
      peers_(peers),
      meter_(meter) {}

Result<bool> Fetcher::read_cached(const Object& object, std::uint64_t offset, ReadOutput& out,
                                  const Cancel& cancel) {
  if (read_local(object, offset, out) != DiskCache::ReadResult::hit) {
    return false;
  }
  if (auth_cache_.covers(object.key)) {
    return true;
  }
  // The check waits for the source, so the bytes are dropped and read again.
  out.take_slice();
  FL_TRY(auth_cache_.check(object, cancel));
  return read_local(object, offset, out) == DiskCache::ReadResult::hit;
}

Result<> Fetcher::read(const Object& object, std::uint64_t offset, ReadOutput& out, const Cancel& cancel) {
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
      PendingChunk pending{.chunk = chunk,
                           .leader = std::move(leader),
                           .reservation = reserve(object, chunk, {}),
                           .awaited_bytes = out.size()};
      if (FL_TRY(download(object, {&pending, 1}, {.is_for_reader = true, .peer = {.is_awaited = true}},
                          cancel)) == FetchStatus::no_room &&
          peers_ != nullptr) {
        place_on_peer(object, {.first = chunk, .count = 1}, {.allow_overflow = true}, cancel);
      }
    }
    const std::optional<FetchedBytes> fetched = flight->arrived.wait(cancel);
    if (fetched && fetched->bytes && fetched->principal == principal_) {
      out.assign(fetched->bytes, offset % kChunkBytes);
      // These two count the chunk as read.
      const std::string key = memory_key(object, chunk, principal_);
      shared_.prefetched.take(key, out.size());
      shared_.overflow.take(key);
      return peers_ != nullptr ? auth_cache_.check(object, cancel) : Result<>();
    }
    if (!fetched || !flight->result.wait(cancel).has_value()) {
      return cancelled();
    }
  }
}

Result<Fetcher::FetchStatus> Fetcher::fetch(const Object& object, ChunkRange range,
                                            const FetchOptions& options, const Cancel& cancel) {
  if (options.stays_at_owner && peers_ != nullptr) {
    switch (peers_->prefetch_at_owner(object, range, options.admission, cancel)) {
      case ChunkPeers::OwnerStatus::has_cached:
        return FetchStatus::cached;
      case ChunkPeers::OwnerStatus::is_full:
        return FetchStatus::no_room;
      case ChunkPeers::OwnerStatus::has_failed:
        return fail(ErrorKind::unavailable, "the owner does not answer");
      case ChunkPeers::OwnerStatus::cannot_fetch:
        break;
    }
  }
  for (;;) {
    const std::optional<CacheRecord> record = shared_.disk_cache.find(object);
    if (record && record->cached_bytes > 0 && !std::ranges::contains(record->principals, principal_)) {
      FL_TRY(authorize(object, cancel));
    }
    Flights others;
    const FetchStatus status = FL_TRY(fetch_missing(object, range, options, others, cancel));
    if (status == FetchStatus::no_room && peers_ != nullptr && !options.wait_for_others) {
      return place_on_peer(object, range, options, cancel);
    }
    if (status == FetchStatus::no_room || !options.wait_for_others || others.empty()) {
      return status;
    }
    for (const auto& flight : others) {
      if (!flight->result.wait(cancel).has_value()) {
        return cancelled();
      }
    }
  }
}

Scheduler& Fetcher::scheduler_for(const Object& object, std::uint64_t chunk) {
  return peers_ != nullptr && !peers_->is_owner(object, chunk) ? peers_->scheduler() : scheduler_;
}

bool Fetcher::is_fully_cached(const Object& object) {
  const std::optional<CacheRecord> record = shared_.disk_cache.find(object);
  return object.size == 0 || (record && record->cached_bytes == object.size &&
                              std::ranges::contains(record->principals, principal_));
}

DiskCache::ReadResult Fetcher::read_local(const Object& object, std::uint64_t offset, ReadOutput& out) {
  const std::uint64_t chunk = offset / kChunkBytes;
  DiskCache::ReadResult found = DiskCache::ReadResult::hit;
  SharedBuffer bytes = object.is_small() || shared_.prefetched.is_empty()
                           ? nullptr
                           : shared_.prefetched.take(memory_key(object, chunk, principal_), out.size());
  if (!bytes) {
    const Stopwatch::Interval reading(meter_.disk_wait);
    found = shared_.disk_cache.read(object, principal_, offset, out.memory());
  }
  if (found != DiskCache::ReadResult::hit) {
    out.take_slice();
    bytes = find_unwritten(object, chunk);
    if (!bytes && !shared_.hinted.is_empty() &&
        shared_.hinted.read(memory_key(object, chunk, principal_), offset % kChunkBytes, out)) {
      return DiskCache::ReadResult::hit;
    }
  }
  if (!bytes) {
    return found;
  }
  out.assign(bytes, offset % kChunkBytes);
  return DiskCache::ReadResult::hit;
}

/// Finds a chunk that waits for its disk, or that no disk has taken.
SharedBuffer Fetcher::find_unwritten(const Object& object, std::uint64_t chunk) {
  if (const auto flight = shared_.in_flight.find(chunk_key(object, chunk))) {
    if (const auto fetched = flight->arrived.peek(); fetched && fetched->principal == principal_) {
      return fetched->bytes;
    }
  }
  return shared_.overflow.take(memory_key(object, chunk, principal_));
}

/// For an object that another principal has cached: this principal may read it too if the source shows it the
/// same version.
Result<> Fetcher::authorize(const Object& object, const Cancel& cancel) {
  const Instant sent_at = shared_.clock.now();
  const Result<ObjectInfo> current = source_.stat(object.key, cancel);
  if (current ? current->version != object.version : current.error().kind == ErrorKind::not_found) {
    // The bucket may keep old versions. Otherwise this fails as `stale`.
    std::string byte;
    FL_TRY(source_.read({.key = object.key, .version = object.version, .size = object.size, .length = 1},
                        append_to(byte), cancel));
  } else {
    FL_TRY(current);
  }
  auth_cache_.record_accepted(sent_at, object.key);
  shared_.disk_cache.add_principal(object, principal_);
  return {};
}

Result<Fetcher::FetchStatus> Fetcher::fetch_missing(const Object& object, ChunkRange range,
                                                    const FetchOptions& options, Flights& others,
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
    const auto is_in = [&](auto& memory) { return memory.contains(memory_key(object, chunk, principal_)); };
    if (shared_.disk_cache.contains(object, chunk) || (options.is_read_soon && is_in(shared_.prefetched)) ||
        (options.allow_overflow && is_in(shared_.overflow))) {
      continue;
    }
    PendingChunk pending{.chunk = chunk, .leader = std::move(leader), .flight = std::move(flight)};
    if (!reserve_room(object, pending, options, status)) {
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
    const FetchStatus downloaded = FL_TRY(download(object, rest.first(adjacent), options, cancel));
    status = worse_of(status, downloaded);
    rest = rest.subspan(adjacent);
  }
  return status;
}

bool Fetcher::reserve_room(const Object& object, PendingChunk& pending, const FetchOptions& options,
                           FetchStatus& status) {
  pending.reservation = reserve(object, pending.chunk, options);
  // A slow disk may be bypassed when the chunk arrives, so the memory for that has to be certain now.
  if (pending.reservation && !(options.allow_overflow && shared_.write_queue_of(object).was_slow())) {
    return true;
  }
  status = worse_of(status, pending.reservation ? FetchStatus::slow_disk : FetchStatus::no_room);
  if (options.on_uncached) {
    return true;
  }
  if (options.allow_overflow && options.is_read_soon) {
    return options.is_read_soon(object, pending.chunk) && shared_.prefetched.has_room(kChunkBytes);
  }
  pending.memory =
      options.allow_overflow ? shared_.overflow.reserve(object.bytes_in(pending.chunk)) : nullptr;
  return pending.memory != nullptr;
}

DiskSpace::ReservationPtr Fetcher::reserve(const Object& object, std::uint64_t chunk,
                                           const FetchOptions& options) {
  AdmissionOptions admission = options.admission;
  admission.tenant = tenant_;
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

}  // namespace feedline
