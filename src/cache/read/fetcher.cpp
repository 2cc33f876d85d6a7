#include "cache/read/fetcher.h"

namespace feedline {
namespace {

void copy_from(const ChunkBytes& chunk, std::uint64_t offset, std::span<char> out) {
  chunk->copy(out.data(), out.size(), offset % kChunkBytes);
}

}  // namespace

Fetcher::Fetcher(Cache& cache, const Identity& identity, Source& source, Permit& permit, ChunkPeers* peers,
                 Meter& meter)
    : cache_(cache),
      reader_(reader_tag(identity.principal)),
      source_(source),
      permit_(permit),
      peers_(peers),
      meter_(meter) {}

Result<bool> Fetcher::read_cached(const Object& object, std::uint64_t offset, std::span<char> out,
                                  const Cancel& cancel) {
  if (find(object, offset, out) != Store::Found::hit) {
    return false;
  }
  FL_TRY(permit_.check(object, cancel));
  return true;
}

Result<> Fetcher::read(const Object& object, std::uint64_t offset, std::span<char> out,
                       const Cancel& cancel) {
  const std::uint64_t chunk = offset / kChunkBytes;
  for (;;) {
    auto [duty, flight] = cache_.flights().join(flight_key(object, chunk));
    if (duty) {
      const Store::Found found = find(object, offset, out);
      if (found == Store::Found::hit) {
        return permit_.check(object, cancel);
      }
      if (found == Store::Found::unproven) {
        FL_TRY(prove(object, cancel));
        continue;
      }
      Order order{.chunk = chunk, .duty = std::move(duty), .room = reserve(object, chunk, {})};
      if (!FL_TRY(download(object, {&order, 1}, {}, cancel)) && peers_ != nullptr) {
        keep_elsewhere(object, {.first = chunk, .count = 1}, {.may_pass = true}, cancel);
      }
    }
    const std::optional<Flights::Landing> landing = flight->wait(cancel);
    if (!landing) {
      return cancelled();
    }
    if (landing->bytes && landing->reader == reader_) {
      copy_from(landing->bytes, offset, out);
      cache_.passing().take(passing_key(object, chunk, reader_));
      return peers_ != nullptr ? permit_.check(object, cancel) : Result<>();
    }
  }
}

Result<Fetcher::Outcome> Fetcher::fetch(const Object& object, Run run, const Terms& terms,
                                        const Cancel& cancel) {
  for (;;) {
    const std::optional<Record> record = cache_.store().find(object);
    if (record && record->held > 0 && !std::ranges::contains(record->readers, reader_)) {
      FL_TRY(prove(object, cancel));
    }
    std::vector<Flights::Flight> others;
    const Outcome outcome = FL_TRY(fetch_unclaimed(object, run, terms, others, cancel));
    if (outcome == Outcome::no_room && peers_ != nullptr && !terms.see_through) {
      return keep_elsewhere(object, run, terms, cancel);
    }
    if (outcome == Outcome::no_room || !terms.see_through || others.empty()) {
      return outcome;
    }
    if (!std::ranges::all_of(others, [&](const auto& flight) { return flight->wait(cancel).has_value(); })) {
      return cancelled();
    }
  }
}

void Fetcher::let_go(const Object& object, std::uint64_t chunks) {
  for (std::uint64_t chunk = 0; chunk < std::min(chunks, object.chunks()); ++chunk) {
    cache_.passing().take(passing_key(object, chunk, reader_));
  }
}

bool Fetcher::has_all_of(const Object& object) {
  const std::optional<Record> record = cache_.store().find(object);
  return object.size == 0 ||
         (record && record->held == object.size && std::ranges::contains(record->readers, reader_));
}

Store::Found Fetcher::find(const Object& object, std::uint64_t offset, std::span<char> out) {
  const Stopwatch::Lap reading(meter_.disk_wait);
  const Store::Found found = cache_.store().read(object, reader_, offset, out);
  if (found == Store::Found::hit) {
    return found;
  }
  const ChunkBytes passing = cache_.passing().take(passing_key(object, offset / kChunkBytes, reader_));
  if (!passing) {
    return found;
  }
  copy_from(passing, offset, out);
  return Store::Found::hit;
}

/// Another identity cached the object. This one may have it if the source shows it the same version.
Result<> Fetcher::prove(const Object& object, const Cancel& cancel) {
  const Instant asked = SteadyClock::now();
  const Result<ObjectInfo> current = source_.stat(object.key, cancel);
  if (current ? current->version != object.version : current.error().kind == ErrorKind::not_found) {
    return fail(ErrorKind::stale, "the object has changed");
  }
  FL_TRY(current);
  permit_.renew(asked, object.key);
  cache_.store().admit(object, reader_);
  return {};
}

Result<Fetcher::Outcome> Fetcher::fetch_unclaimed(const Object& object, Run run, const Terms& terms,
                                                  std::vector<Flights::Flight>& others,
                                                  const Cancel& cancel) {
  Outcome outcome = Outcome::stored;
  std::vector<Order> orders;
  for (std::uint64_t chunk = run.first; chunk < std::min(run.first + run.count, object.chunks()); ++chunk) {
    auto [duty, flight] = cache_.flights().join(flight_key(object, chunk));
    if (!duty) {
      others.push_back(std::move(flight));
      continue;
    }
    if (cache_.store().holds(object, chunk) ||
        (terms.may_pass && cache_.passing().holds(passing_key(object, chunk, reader_)))) {
      continue;
    }
    Order order{.chunk = chunk, .duty = std::move(duty), .room = reserve(object, chunk, terms)};
    if (!order.room) {
      outcome = Outcome::no_room;
      order.memory = terms.may_pass ? cache_.passing().set_aside(object.bytes_in(chunk)) : nullptr;
    }
    if (!order.room && !order.memory) {
      break;
    }
    orders.push_back(std::move(order));
  }
  for (std::span<Order> rest = orders; !rest.empty();) {
    std::size_t adjacent = 1;
    while (adjacent < rest.size() && rest[adjacent].chunk == rest.front().chunk + adjacent &&
           (peers_ == nullptr || rest[adjacent].chunk % kGroupChunks != 0)) {
      ++adjacent;
    }
    if (!FL_TRY(download(object, rest.first(adjacent), terms, cancel))) {
      outcome = Outcome::no_room;
    }
    rest = rest.subspan(adjacent);
  }
  return outcome;
}

Result<bool> Fetcher::download(const Object& object, std::span<Order> orders, const Terms& terms,
                               const Cancel& cancel) {
  bool stored = true;
  bool from_peer = true;
  bool is_for_owner = false;
  // The store may drop a copy before the owner has come for it. These are one group at most.
  std::vector<ChunkBytes> lent;
  const auto on_chunk = [&](std::string arrived) {
    const auto bytes = std::make_shared<const std::string>(std::move(arrived));
    if (is_for_owner) {
      cache_.passing().lend(passing_key(object, orders.front().chunk, reader_), lent.emplace_back(bytes));
    }
    stored = land(object, std::move(orders.front()), bytes, from_peer) && stored;
    orders = orders.subspan(1);
    if (stored && terms.on_stored) {
      terms.on_stored(bytes->size());
    }
  };
  Run rest{.first = orders.front().chunk, .count = orders.size()};
  if (peers_ != nullptr) {
    PeerFetch from_peers{.object = object,
                         .rest = rest,
                         .options = terms.peer,
                         .claim = terms.claim,
                         .on_chunk =
                             [&](std::string bytes) {
                               cache_.counters().peer_bytes += bytes.size();
                               on_chunk(std::move(bytes));
                             },
                         .authorize = [&] { return prove(object, cancel); },
                         .cancel = cancel};
    is_for_owner = FL_TRY(peers_->fetch_from_peers(from_peers));
    rest = from_peers.rest;
  }
  from_peer = false;
  if (rest.count > 0) {
    FL_TRY(download_from_source(object, rest, on_chunk, cancel));
  }
  if (rest.count > 0 && is_for_owner) {
    peers_->hand_over(object, rest, terms.claim.spared, cancel);
  }
  return stored;
}

Result<> Fetcher::download_from_source(const Object& object, Run run,
                                       const std::function<void(std::string)>& on_chunk,
                                       const Cancel& cancel) {
  const ReadRequest request{.key = object.key,
                            .version = object.version,
                            .size = object.size,
                            .offset = run.first * kChunkBytes,
                            .length = object.bytes_in(run.first, run.count)};
  const Instant asked = SteadyClock::now();
  std::uint64_t chunk = run.first;
  std::string buffer;
  MemoryBudget::Share memory;

  const ByteSink sink = [&](std::string_view bytes) -> Result<> {
    // Memory is taken when bytes arrive, so that requests which wait out an outage hold none.
    if (!memory) {
      memory = cache_.buffers().take(std::min(kChunkBytes, request.length), cancel);
      if (!memory) {
        return cancelled();
      }
      permit_.renew(asked, object.key);
    }
    cache_.counters().fetched_bytes += bytes.size();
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

Space::Room Fetcher::reserve(const Object& object, std::uint64_t chunk, const Terms& terms) {
  Claim claim = terms.claim;
  claim.is_copy = peers_ != nullptr && !terms.peer.is_replica && !peers_->is_owner(object, chunk);
  return cache_.store().reserve(object.bytes_in(chunk), claim);
}

/// There is no room here, but the cluster may have some. So a sweep goes on until that is full too.
Fetcher::Outcome Fetcher::keep_elsewhere(const Object& object, Run run, const Terms& terms,
                                         const Cancel& cancel) {
  if (!terms.may_pass) {
    return peers_->place_elsewhere(object, run, terms.claim, {}, cancel) ? Outcome::stored : Outcome::no_room;
  }
  if (peers_->is_owner(object, run.first)) {
    peers_->hand_over(object, run, terms.claim.spared, cancel);
  }
  return Outcome::no_room;
}

bool Fetcher::land(const Object& object, Order order, const ChunkBytes& bytes, bool from_peer) {
  bool stored = false;
  if (order.room) {
    const Stopwatch::Lap storing(cache_.counters().storing);
    stored = cache_.store().write(object, order.chunk, *bytes, reader_, order.room);
  }
  if (!stored) {
    cache_.passing().put(passing_key(object, order.chunk, reader_), bytes, std::move(order.memory));
  }
  order.duty->deliver({.bytes = bytes, .reader = reader_});
  cache_.meters().note({.object = object,
                        .chunk = order.chunk,
                        .from_peer = from_peer,
                        .stored = stored,
                        .cache_is_full = cache_.store().is_nearly_full()});
  return stored;
}

}  // namespace feedline
