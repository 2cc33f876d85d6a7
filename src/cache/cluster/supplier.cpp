#include "cache/cluster/supplier.h"

#include <sys/stat.h>

#include <algorithm>
#include <ranges>

#include "base/hash.h"
#include "base/packing.h"
#include "cache/cluster/peer_reads.h"
#include "cache/cluster/shared_listings.h"

namespace feedline::cluster {
namespace {

/// After this the asker goes back to the owner.
constexpr Duration kRelayLimit = 20s;

bool is_sound(const Object& object, Run run) {
  return run.count > 0 && run.count <= kGroupChunks && run.first < object.chunks() &&
         run.count <= object.chunks() - run.first;
}

Cancel until_an_outage(View& view, const Outlet& outlet) {
  return [&] { return view.source().health().in_outage() || outlet.cancel()(); };
}

ChunkBytes read_through(View& view, const Object& object, std::uint64_t chunk, const Outlet& outlet) {
  std::string bytes(object.bytes_in(chunk), '\0');
  return view.fetcher().read(object, chunk * kChunkBytes, bytes, until_an_outage(view, outlet))
             ? std::make_shared<const std::string>(std::move(bytes))
             : nullptr;
}

}  // namespace

Result<> Supplier::answer(const GetChunks& question, Outlet& outlet) {
  for (const Want& want : question.wants) {
    if (const std::optional<Refusal> refusal = FL_TRY(supply(question, want, outlet))) {
      FL_TRY(outlet.send(*refusal));
    }
  }
  return {};
}

Result<std::optional<Refusal>> Supplier::supply(const GetChunks& question, const Want& want, Outlet& outlet) {
  const Object object = object_of(question.reader, want);
  if (!is_sound(object, want.run)) {
    return Refusal();
  }
  if (!admit(object, question.reader, want.is_proven)) {
    return Refusal{.reason = Refusal::Reason::unproven};
  }

  Accesses::Access access;
  bool is_missing = false;
  if (question.effort >= Effort::fetch) {
    is_missing = !cache_.store().holds(object, want.run);
    access = accesses_.to_read(question.reader, object, question.request);
    if (is_missing && access.is_foreign && !want.is_proven) {
      return Refusal{.reason = Refusal::Reason::unproven};
    }
    const FanOut::Top top =
        is_missing && !access.reaches_source ? FanOut::Top::first_taker : FanOut::Top::owner;
    const bool may_refer =
        question.effort == Effort::fetch && (!object.is_small() || top == FanOut::Top::first_taker);
    if (const MemberId holder =
            may_refer ? fan_out_.refer(object.id() + pack(want.run), question.asker, top, SteadyClock::now())
                      : 0;
        holder != 0) {
      return Refusal{.reason = Refusal::Reason::referred, .holder = holder};
    }
  }
  // Nothing is sent until all is here, so that a slow asker holds up no other reader of these chunks.
  Result<Fetcher::Outcome> fetched = Fetcher::Outcome::stored;
  if (is_missing) {
    const Fetcher::Terms terms{.claim = {.spared = question.spared},
                               .may_pass = true,
                               .see_through = true,
                               .peer = {.is_replica = true, .is_authorized = want.is_proven}};
    fetched = access.view->fetcher().fetch(object, want.run, terms, until_an_outage(*access.view, outlet));
    if (!fetched) {
      return Refusal();
    }
    admit(object, question.reader, want.is_proven);
  }

  for (const std::uint64_t chunk : std::views::iota(want.run.first, want.run.first + want.run.count)) {
    if (!FL_TRY(send_stored(question, object, chunk, outlet))) {
      ChunkBytes bytes = find_in_memory(question, want, object, chunk, outlet.cancel());
      if (!bytes && access.view && access.reaches_source && (!access.is_foreign || want.is_proven)) {
        bytes = read_through(*access.view, object, chunk, outlet);
      }
      if (bytes) {
        FL_TRY(outlet.send(Chunk{checksums_of(*bytes)}, *bytes));
      } else if (!FL_TRY(send_stored(question, object, chunk, outlet))) {
        return Refusal();
      }
    }
    cache_.counters().shared_bytes += object.bytes_in(chunk);
  }
  cache_.store().note_read(object, is_missing ? object.bytes_in(want.run.first, want.run.count) : 0);
  if (fetched == Fetcher::Outcome::no_room && access.view->peers() != nullptr) {
    access.view->peers()->hand_over(object, want.run, question.spared, outlet.cancel());
  }
  return std::nullopt;
}

/// The asker checks the bytes, so here they needn't pass through memory.
Result<bool> Supplier::send_stored(const GetChunks& question, const Object& object, std::uint64_t chunk,
                                   Outlet& outlet) {
  const ReaderTag reader = reader_tag(question.reader.principal);
  const std::uint64_t size = object.bytes_in(chunk);
  std::optional<Store::Located> located = cache_.store().locate(object, chunk);
  if (!located || !std::ranges::contains(located->readers, reader)) {
    return false;
  }
  struct stat file{};
  if (!question.checks && ::fstat(located->file->get(), &file) == 0 &&
      std::cmp_greater_equal(file.st_size, located->position + size)) {
    return outlet.send(Chunk{std::move(located->checksums)}, *located->file, located->position, size)
        .transform([] { return true; });
  }
  std::string bytes(size, '\0');
  if (cache_.store().read(object, reader, chunk * kChunkBytes, bytes) != Store::Found::hit) {
    return false;
  }
  return outlet.send(Chunk{std::move(located->checksums)}, bytes).transform([] { return true; });
}

ChunkBytes Supplier::find_in_memory(const GetChunks& question, const Want& want, const Object& object,
                                    std::uint64_t chunk, const Cancel& cancel) {
  const ReaderTag reader = reader_tag(question.reader.principal);
  if (const Flights::Flight flight =
          question.effort == Effort::relay ? cache_.flights().find(flight_key(object, chunk)) : nullptr) {
    const Cancel too_long = cancel_after(kRelayLimit);
    const Flights::Landing landing =
        flight->wait([&] { return too_long() || cancel(); }).value_or(Flights::Landing());
    if (landing.bytes && (landing.reader == reader || want.is_proven)) {
      return landing.bytes;
    }
  }
  return cache_.passing().take(passing_key(object, chunk, reader));
}

bool Supplier::admit(const Object& object, const Reader& reader, bool is_proven) {
  const ReaderTag tag = reader_tag(reader.principal);
  const std::optional<Record> record = cache_.store().find(object);
  if (!record || record->held == 0 || std::ranges::contains(record->readers, tag)) {
    return true;
  }
  if (is_proven) {
    cache_.store().admit(object, tag);
  }
  return is_proven;
}

Result<> Supplier::answer(const Keep& order, Outlet& outlet) {
  const Object object = object_of(order.reader, order.want);
  if (!is_sound(object, order.want.run)) {
    return outlet.send(Refusal());
  }
  const Accesses::Access access = accesses_.to_read(order.reader, object, order.request);
  if (access.is_foreign && !order.want.is_proven) {
    return outlet.send(Refusal{.reason = Refusal::Reason::unproven});
  }
  admit(object, order.reader, order.want.is_proven);
  // What is here already must not give way to the rest.
  cache_.store().keep({.object = object, .pinned_until = order.pinned_until}, order.want.run.first);
  const Fetcher::Terms terms{
      .claim = {.spared = order.spared, .even_busy = order.even_busy, .pinned_until = order.pinned_until},
      .see_through = true,
      .peer = {.is_replica = true, .holder = order.holder, .is_authorized = order.want.is_proven}};
  const Result<Fetcher::Outcome> outcome =
      access.view->fetcher().fetch(object, order.want.run, terms, until_an_outage(*access.view, outlet));
  if (outcome != Fetcher::Outcome::stored) {
    return outlet.send(Refusal{.reason = outcome ? Refusal::Reason::no_room : Refusal::Reason::absent});
  }
  admit(object, order.reader, order.want.is_proven);
  cache_.store().keep({.object = object,
                       .principal = order.reader.principal,
                       .replicas = order.replicas,
                       .pinned_until = order.pinned_until},
                      order.want.run.first);
  return outlet.send(Agreed());
}

Result<> Supplier::answer(const GetListing& question, Outlet& outlet) {
  const WallTime since = WallClock::now() - std::clamp(question.max_age, Duration(0), kForever);
  Listed listed = cache_.listings().find(
      {.origin = question.reader.origin, .principal = question.reader.principal}, question.prefix, this);
  if (!listed.listing || listed.time == WallTime() || listed.time < since || listed.time > WallClock::now()) {
    const std::shared_ptr<View> view = accesses_.to_list(question.reader, question.prefix);
    listed = view ? view->catalog().list_since(question.prefix, since, question.with_siblings,
                                               until_an_outage(*view, outlet))
                  : Listed();
  }
  const bool fits = listed.listing && listed.listing->memory_bytes() < kMaxMessageBytes;
  return fits ? outlet.send(as_message(listed)) : outlet.send(Refusal());
}

Result<> Supplier::answer(PutListing gift, Outlet& outlet) {
  // It may have been under way for as long as silence is borne.
  if (const Listed listed = from_message(std::move(gift.listing), WallClock::now() - kSilenceLimit);
      listed.listing) {
    cache_.listings().put({.origin = gift.reader.origin, .principal = gift.reader.principal}, gift.prefix,
                          listed);
  }
  return outlet.send(Agreed());
}

}  // namespace feedline::cluster
