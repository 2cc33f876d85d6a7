#include "cluster/rpc/peer_messages.h"

#include <array>

#include "base/named_fields.h"
#include "base/packing.h"

namespace feedline {

// NOLINTBEGIN(misc-use-internal-linkage)
FL_FIELDS(ChunkRange, first, count)
FL_FIELDS(PresignedRequest, url, headers)
FL_FIELDS(Recall, path, scope)
FL_FIELDS(EarlierChanges, prefix, before, except_pattern)

namespace cluster {

FL_FIELDS(Member, id, url, capacity, born, flight_url)
FL_FIELDS(WireIdentity, origin, principal)
FL_FIELDS(WantedChunks, key, version, size, run, is_proven)
FL_FIELDS(NameRecord, name, time, definition)
FL_FIELDS(GetChunks, reader, wants, effort, asker, spared, request, checks)
FL_FIELDS(PutReplica, reader, want, request, holder, replicas, pinned_until, spared, even_busy)
FL_FIELDS(ListingMessage, rows, text, age, is_complete, is_over_limit)
FL_FIELDS(GetListing, reader, prefix, max_age, with_siblings, entry_limit)
FL_FIELDS(PutListing, reader, prefix, listing)
FL_FIELDS(Invalidation::ChangedKey, origin, key, with_folders, is_tree)
FL_FIELDS(Invalidation, writer, keys)
FL_FIELDS(ForgetRequest, origin, path, bytes)
FL_FIELDS(NameRecords, all)
FL_FIELDS(PingResponse, member, used_bytes, pinned_bytes, hit_bytes, peer_bytes, fetched_bytes, shared_bytes,
          registrations)
FL_FIELDS(ChunkHeader, checksums)
FL_FIELDS(Refusal, reason, holder)
FL_FIELDS(Ack, bytes)
FL_FIELDS(TablePayload, bytes)
FL_FIELDS(UnsentFolder, origin, prefix, is_tree, is_write_back)
FL_FIELDS(WriteIntents, holder, time, folders)
FL_FIELDS(SendUnsent, origin, recall, earlier)
FL_FIELDS(SendOutcome::ChangedFolder, prefix, age)
FL_FIELDS(SendOutcome, is_pending, problem, is_outage, time, folders)
FL_FIELDS(GetRecordings, name)
FL_FIELDS(RecordingsMessage, name, encoded)
// NOLINTEND(misc-use-internal-linkage)

namespace {

/// In the order of PeerMessage. These names must never change.
constexpr std::array<std::string_view, std::variant_size_v<PeerMessage>> kNamesOnTheWire = {
    "hello",         "get-chunks",    "keep",        "get-listing",  "put-listing",    "changed",   "forget",
    "registrations", "member",        "greeting",    "chunk",        "listing",        "refusal",   "agreed",
    "table-call",    "write-intents", "send-unsent", "send-outcome", "get-recordings", "recordings"};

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

std::string proof_for(const Cipher& cipher, std::uint64_t body_bytes) {
  return cipher.mac(format_text("question of {} bytes", body_bytes));
}

}  // namespace cluster

}  // namespace feedline
