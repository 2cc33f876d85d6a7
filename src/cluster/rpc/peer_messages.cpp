#include "cluster/rpc/peer_messages.h"

#include <array>

#include "base/named_fields.h"
#include "base/packing.h"
#include "crypto/digest.h"

namespace feedline {

// NOLINTBEGIN(misc-use-internal-linkage)
FL_FIELDS_BY_POSITION(ChunkRange, first, count)
FL_FIELDS_BY_POSITION(ByteRange, offset, length)
FL_FIELDS(PresignedRequest, url, headers)
FL_FIELDS(Recall, path, scope)
FL_FIELDS(EarlierChanges, prefix, before, except_pattern)
FL_FIELDS(PreloadSelection, paths, trees, folders, recorded)
FL_FIELDS(PreloadProgress, files, bytes, disk_bytes, done_bytes, scanned)

namespace cluster {

FL_FIELDS(Member, id, url, capacity, born, flight_url, zone)
FL_FIELDS_BY_POSITION(WireIdentity, origin, principal, tenant)
FL_FIELDS_BY_POSITION(WantedChunks, key, version, size, run, is_proven, request, spared, may_refer, part,
                      is_awaited)
FL_FIELDS(NameRecord, name, time, definition)
FL_FIELDS(Topic, origin, prefix, is_writable)
FL_FIELDS(Subscriptions, member, version, topics, datasets)

FL_FIELDS_BY_POSITION(MemberHealth, age, id, subscriptions_version, used_bytes, pinned_bytes, hit_bytes,
                      peer_bytes, fetched_bytes, shared_bytes)
FL_FIELDS(Gossip, subscriptions, health, suspects)
FL_FIELDS(Ping, url, gossip, count, first_id, wants_all)
FL_FIELDS_BY_POSITION(GetChunks, reader, wants, effort, asker, checks)
FL_FIELDS(PutReplica, reader, want, holder, replicas, pinned_until, even_busy)
FL_FIELDS(PageMessage, rows, text)
FL_FIELDS(GetListing, reader, prefix, max_age, with_siblings, entry_limit, known, asker, zone)
FL_FIELDS(ListingHeader, age, fingerprint, bytes, has_marker, holder)
FL_FIELDS(ListingUnchanged, age)
FL_FIELDS(CopyListing, reader, prefix, fingerprint)
FL_FIELDS(PutListings::Folder, prefix, age, fingerprint, entries)
FL_FIELDS(PutListings, reader, folders)
FL_FIELDS(MissingListings, positions)
FL_FIELDS(Invalidation::ChangedKey, origin, key, with_folders, is_tree)
FL_FIELDS(Invalidation, writer, keys)
FL_FIELDS(ForgetRequest, origin, path, bytes)
FL_FIELDS(NameRecords, all)
FL_FIELDS(PingResponse, member, gossip, registrations, all_subscriptions)
FL_FIELDS_BY_POSITION(ChunkHeader, checksums)
FL_FIELDS(Refusal, reason, holder)
FL_FIELDS(Ack, bytes, was_cached)
FL_FIELDS(TablePayload, bytes)
FL_FIELDS(UnsentFolder, origin, prefix, is_tree, is_write_back, names)
FL_FIELDS(WriteIntents, holder, time, folders)
FL_FIELDS(SendUnsent, origin, recall, earlier)
FL_FIELDS(SendOutcome::ChangedFolder, prefix, age)
FL_FIELDS(SendOutcome, is_pending, problem, is_outage, time, folders)
FL_FIELDS(GetRecordings, name)
FL_FIELDS(RecordingsMessage, name, encoded, sender)
FL_FIELDS(Notice, topic, invalidations, intents, subscriptions)
FL_FIELDS(RelayNotice, notice)
FL_FIELDS(DeliverNotice, notice, forward_to, is_late)
FL_FIELDS(Receipt, unreached, holders, last_change_age)
FL_FIELDS(PreloadJob, id, name, source, commit, reader, age, replicas, pinned_until, parts, is_cold,
          shared_folders)
FL_FIELDS(PreparePreload, job)
FL_FIELDS(PreloadRoom, has_cached, room_for_pins)
FL_FIELDS(PreloadPart, job, selection, only_counts)
FL_FIELDS(PreloadShare, job, wants)
FL_FIELDS(PreloadReport, progress, is_done, is_full)
FL_FIELDS(EndPreload, id)
// NOLINTEND(misc-use-internal-linkage)

namespace {

/// In the order of PeerMessage. These names must never change.
constexpr std::array<std::string_view, std::variant_size_v<PeerMessage>> kNamesOnTheWire = {
    "hello",          "get-chunks",       "keep",
    "get-listing",    "copy-listing",     "put-listings",
    "relay-notice",   "deliver-notice",   "forget",
    "registrations",  "table-call",       "send-unsent",
    "get-recordings", "recordings",       "prepare-preload",
    "preload-part",   "preload-share",    "end-preload",
    "changed",        "member",           "greeting",
    "chunk",          "listing",          "same",
    "page",           "missing-listings", "receipt",
    "refusal",        "agreed",           "send-outcome",
    "preload-room",   "preload-report"};

std::string proven_text(std::uint64_t body_bytes) {
  return format_text("question of {} bytes", body_bytes);
}

}  // namespace

std::string encrypt_message(const Cipher& cipher, std::string_view context, const PeerMessage& message) {
  return cipher.encrypt(context, encode_named(message, kNamesOnTheWire));
}

Result<PeerMessage> decrypt_message(const Cipher& cipher, std::string_view context,
                                    std::string_view encrypted) {
  const std::optional<std::string> bytes = cipher.decrypt(context, encrypted);
  if (!bytes) {
    return fail(ErrorKind::denied, "it has another FEEDLINE_TOKEN, or what it sends is damaged");
  }
  return decode_named<PeerMessage>(*bytes, kNamesOnTheWire);
}

std::string frame_context(std::string_view encrypted_request, std::uint64_t number) {
  return pack(number).append(Cipher::nonce_of(encrypted_request));
}

bool is_valid(const WantedChunks& want) {
  const Object object{.size = want.size};
  const ChunkRange run = want.run;
  if (run.count == 0 || run.count > kChunksPerGroup || run.first >= object.chunks() ||
      run.count > object.chunks() - run.first) {
    return false;
  }
  return !want.part || (run.count == 1 && want.part->length > 0 && want.part->length <= kChunkBytes &&
                        want.part->offset < want.size && object.bytes_of(run).contains(*want.part));
}

std::string proof_for(const Cipher& cipher, std::uint64_t body_bytes) {
  return cipher.mac(proven_text(body_bytes));
}

bool is_valid_proof(std::string_view proof, const Cipher& cipher, std::uint64_t body_bytes) {
  return std::ranges::any_of(cipher.accepted_macs(proven_text(body_bytes)),
                             [&](const std::string& mac) { return constant_time_equals(proof, mac); });
}

}  // namespace cluster

}  // namespace feedline
