// This folder is the protocol between members: the messages below, and PeerClient, which sends them. The
// server's side of the transport is in frontends/peer. docs/cluster.md has the framing.
//
// Messages and fields are encoded by name, and a missing field has its default. So releases that only add to
// them work together, and no field may be renamed. Any other change needs a new kProtocol, and members of
// different protocols ignore each other.
#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "cluster/placement/member.h"
#include "core/object.h"
#include "core/preload_types.h"
#include "core/workspace_peers.h"
#include "crypto/cipher.h"
#include "disk_cache/block_checksums.h"
#include "sources/source.h"

namespace feedline::cluster {

inline constexpr unsigned kProtocol = 2;

/// The path of a request is this, followed by the protocol's number. No source can be named "-".
inline constexpr std::string_view kPeerPath = "/-/peer/";
inline constexpr std::string_view kProofHeader = "x-feedline-proof";

/// A message may hold the plan of a large table.
inline constexpr std::uint64_t kMaxMessageBytes = 128 * kMiB;

/// A member sends heartbeats at this interval while it works on a request. One that is silent on all
/// connections for the timeout counts as down, unless the SilenceLimit has grown.
inline constexpr Duration kHeartbeatInterval = 250ms;
inline constexpr Duration kPeerTimeout = 1500ms;

/// The identity on whose behalf a request is made: the part of a SourceIdentity that another machine can use.
struct WireIdentity {
  std::string origin;
  std::string principal;
  std::string tenant;
};

/// Adjacent chunks within one chunk group of an object.
struct WantedChunks {
  std::string key;
  std::string version;
  std::uint64_t size = 0;
  ChunkRange run;
  bool is_proven = false;                   ///< The source has authorized the requester for this version.
  std::optional<PresignedRequest> request;  ///< Lets the peer fetch the object.
  std::string spared;                       ///< AdmissionOptions::protected_prefix.
  bool may_refer = false;                   ///< The peer may name another member that has the chunks.
  std::optional<ByteRange> part;  ///< If set, only these bytes are wanted, which lie within one chunk.
  bool is_awaited = false;        ///< A reader is waiting for them.
};

/// One named source or table, or its removal. Of two records with one name, the later wins.
struct NameRecord {
  std::string name;
  WallTime time;
  std::string definition;  ///< Empty if it is removed. It holds secrets.
};

/// A folder for whose changes a member wants notices.
struct Topic {
  std::string origin;
  std::string prefix;
  bool is_writable = false;  ///< Its subscribers get write intents too.

  auto operator<=>(const Topic&) const = default;
};

/// What a member has mounted, and is reading. Of two for one member, the higher version wins.
struct Subscriptions {
  MemberId member = 0;
  std::uint64_t version = 0;
  std::vector<Topic> topics;
  std::vector<std::uint64_t> datasets;  ///< Hashes of the folders whose prefetch it takes part in.
};

/// What gossip spreads about a member.
struct MemberHealth {
  MemberId id = 0;
  Duration age = 0s;  ///< Clocks differ between machines, so times are sent as ages.
  std::uint64_t subscriptions_version = 0;
  std::uint64_t used_bytes = 0;
  std::uint64_t pinned_bytes = 0;
  std::uint64_t hit_bytes = 0;
  std::uint64_t peer_bytes = 0;
  std::uint64_t fetched_bytes = 0;
  std::uint64_t shared_bytes = 0;
};

/// What a Ping and its response both carry.
struct Gossip {
  Subscriptions subscriptions;       ///< The sender's own.
  std::vector<MemberHealth> health;  ///< The sender's own, and that of the members with the next IDs.
  std::vector<MemberId> suspects;    ///< Members that have just stopped answering the sender.
};

/// The response is a PingResponse.
struct Ping {
  std::string url;  ///< The sender's.
  Gossip gossip;
  std::size_t count = 0;   ///< Both sides send the health of this many members,
  MemberId first_id = 0;   ///< from this ID on.
  bool wants_all = false;  ///< The sender has just started, and wants all members' subscriptions and health.
};

/// What a member does about requested chunks that it has not cached.
enum class MissPolicy : std::uint8_t {
  cached_only,     ///< Refuses.
  wait_for_fetch,  ///< Waits for chunks that it is already fetching for itself.
  fetch,           ///< Fetches them from the source.
  fetch_for_zone,  ///< Fetches them from their owner, which is in another zone.
  prefetch         ///< Fetches them from the source, and sends none, cached or not.
};

/// For each of `wants`, the response has a ChunkHeader for each chunk, in order, or for some chunks and then
/// a Refusal. With `prefetch` it has an Ack or a Refusal.
struct GetChunks {
  WireIdentity reader;
  std::vector<WantedChunks> wants;
  MissPolicy effort = MissPolicy::cached_only;
  MemberId asker = 0;
  bool checks = false;  ///< The last response was damaged, so verify the bytes before sending them.
};

/// Asks a member to fetch chunks and store them as a replica. The response is an Ack or a Refusal.
struct PutReplica {
  WireIdentity reader;
  WantedChunks want;
  MemberId holder = 0;  ///< A member that has the chunks, or 0.
  unsigned replicas = 1;
  WallTime pinned_until;
  bool even_busy = false;  ///< AdmissionOptions::may_evict_active.
};

/// A ListingPage in its stored form.
struct PageMessage {
  std::string rows;
  std::string text;
};

/// The response is a Refusal, a ListingUnchanged, or a ListingHeader and its pages.
struct GetListing {
  WireIdentity reader;
  std::string prefix;
  Duration max_age = 0s;
  bool with_siblings = false;              ///< The following sibling folders will be requested next.
  std::uint64_t entry_limit = UINT64_MAX;  ///< A larger folder is not listed for this request.
  std::uint64_t known = 0;                 ///< The fingerprint of the requester's last listing, or 0.
  MemberId asker = 0;                      ///< Unless it is 0, the owner may refer it to another member.
  std::string zone;                        ///< The requester's.
};

/// No page follows if there is a holder.
struct ListingHeader {
  Duration age = 0s;
  std::uint64_t fingerprint = 0;
  std::uint64_t bytes = 0;
  bool has_marker = false;
  MemberId holder = 0;  ///< The member to which the requester is referred.
};

/// The response to a GetListing whose known fingerprint is still right.
struct ListingUnchanged {
  Duration age = 0s;
};

/// Asks a member for a listing that it has, or is receiving. The response is that of a GetListing.
struct CopyListing {
  WireIdentity reader;
  std::string prefix;
  std::uint64_t fingerprint = 0;
};

/// Gives listings to their owner. The response is a MissingListings.
struct PutListings {
  struct Folder {
    std::string prefix;
    Duration age = 0s;
    std::uint64_t fingerprint = 0;
    std::optional<PageMessage> entries;  ///< Left out at first, since the owner may have the same.
  };
  WireIdentity reader;
  std::vector<Folder> folders;
};

struct MissingListings {
  std::vector<std::size_t> positions;  ///< Of the folders whose entries the owner needs.
};

/// Objects that a member has changed in their source.
struct Invalidation {
  struct ChangedKey {
    std::string origin;
    std::string key;
    bool with_folders = false;  ///< The folders above it may have come or gone with it.
    bool is_tree = false;       ///< The key is a folder's path, and anything beneath it may have changed.
  };
  MemberId writer = 0;  ///< 0 if the keys are those of several members.
  std::vector<ChangedKey> keys;
};

/// `feedline evict` or `feedline refresh`. The response is an Ack.
struct ForgetRequest {
  std::string origin;
  std::string path;
  bool bytes = false;  ///< Evict the cached bytes, and not only the listings.
};

/// The receiver merges these records, and responds with all of its own.
struct NameRecords {
  std::vector<NameRecord> all;
};

struct PingResponse {
  Member member;
  Gossip gossip;
  std::uint64_t registrations = 0;               ///< The digest of its replicated names.
  std::vector<Subscriptions> all_subscriptions;  ///< For `wants_all`.
};

/// The chunk's bytes follow, unencrypted. The checksums were computed when the bytes came from the source.
struct ChunkHeader {
  Checksums checksums;
};

struct Refusal {
  enum class Reason : std::uint8_t { absent, unauthorized, referred, cache_full, over_limit };
  Reason reason = Reason::absent;
  MemberId holder = 0;  ///< The member to which the requester is referred.
};

/// Nothing unless the peer has refused the request.
using MaybeRefusal = std::optional<Refusal>;

struct Ack {
  std::uint64_t bytes = 0;  ///< The bytes evicted, for a ForgetRequest.
  bool was_cached = false;  ///< A prefetch had nothing to fetch.
};

/// A request or a response about tables. The table service encodes and decodes the bytes.
struct TablePayload {
  std::string bytes;
};

/// A folder in which a member has unsent changes, or has just had some.
struct UnsentFolder {
  std::string origin;
  std::string prefix;
  bool is_tree = false;        ///< The changes may lie anywhere beneath it.
  bool is_write_back = false;  ///< The changes may have been acknowledged, so markers have to wait for them.
  std::vector<std::uint64_t> names;  ///< Hashes of the names that change. Empty if any name may.

  auto operator<=>(const UnsentFolder&) const = default;
};

/// Replaces the holder's intents of an earlier time.
struct WriteIntents {
  MemberId holder = 0;
  WallTime time;
  std::vector<UnsentFolder> folders;
};

/// What the subscribers of a topic are told. It has only one kind of content.
struct Notice {
  Topic topic;  ///< Empty for subscriptions, which go to all members.
  std::vector<Invalidation> invalidations;
  std::vector<WriteIntents> intents;
  std::vector<Subscriptions> subscriptions;
};

/// Asks a topic's relay to deliver a notice along with those of other members. The response is a Receipt.
struct RelayNotice {
  Notice notice;
};

/// The response is a Receipt.
struct DeliverNotice {
  Notice notice;
  std::vector<MemberId> forward_to;  ///< The receiver delivers it to these in turn.
  bool is_late = false;              ///< The receiver could not be reached when the notice was new.
};

/// The result of a notice, for the member that sends this and for all to which it has forwarded the notice.
struct Receipt {
  std::vector<MemberId> unreached;

  // For subscriptions: what has happened in their topics before them.
  std::vector<MemberId> holders;  ///< The members that have write intents there.
  std::optional<Duration> last_change_age;
};

/// Asks a member to send some of its unsent changes. One of the two is set. The response is a SendOutcome.
struct SendUnsent {
  std::string origin;
  std::optional<Recall> recall;
  std::optional<EarlierChanges> earlier;
};

struct SendOutcome {
  struct ChangedFolder {
    std::string prefix;
    Duration age = 0s;  ///< The time since its last change reached the source.
  };

  bool is_pending = false;  ///< The changes are under way, so the request has to be repeated.
  std::string problem;      ///< Why they can't be sent. Empty if they have been.
  bool is_outage = false;
  WallTime time;
  std::vector<ChangedFolder> folders;  ///< Those of a recall.
};

/// The response is a RecordingsMessage.
struct GetRecordings {
  std::string name;  ///< Of a RecordingKey.
};

/// As a request, it asks the receiver to add these to its own. The response is an Ack, or a Refusal if the
/// receiver has just had enough from other members. So it is first sent with nothing encoded.
struct RecordingsMessage {
  std::string name;
  std::string encoded;
  MemberId sender = 0;
};

/// What all members know of a preload.
struct PreloadJob {
  std::uint64_t id = 0;
  std::string name;    ///< The source's address, for `feedline status`.
  std::string source;  ///< What opens the source. The worker encodes and decodes it. It holds secrets.
  std::string commit;  ///< For a branch.
  WireIdentity reader;
  Duration age = 0s;  ///< Listings from before the preload are not used.
  unsigned replicas = 1;
  WallTime pinned_until;
  std::size_t parts = 1;
  bool is_cold = false;  ///< No member has cached anything of it, so an owner needn't ask earlier owners.

  /// The folders that several members list, which share those listings. Nothing if that is true of all.
  std::optional<std::vector<std::string>> shared_folders;
};

/// Has a member open the source. The response is a PreloadRoom, or a Refusal if the member can't.
struct PreparePreload {
  PreloadJob job;
};

struct PreloadRoom {
  bool has_cached = false;          ///< It has cached something in the preload's folder.
  std::uint64_t room_for_pins = 0;  ///< With what it has pinned there counted as free.
};

/// Has a member list a part, and have its objects fetched by their owners. The member goes on if the sender
/// hangs up. The response is a series of PreloadReport.
struct PreloadPart {
  PreloadJob job;
  PreloadSelection selection;
  bool only_counts = false;
};

/// Has a member fetch chunk groups that it owns. The response is a series of PreloadReport.
struct PreloadShare {
  PreloadJob job;
  std::vector<WantedChunks> wants;
};

struct PreloadReport {
  PreloadProgress progress;
  bool is_done = false;  ///< If the response ends without this, the member has failed.
  bool is_full = false;
};

/// Stops a preload, and has the member drop its secrets. The response is an Ack.
struct EndPreload {
  std::uint64_t id = 0;
};

using PeerMessage =
    std::variant<Ping, GetChunks, PutReplica, GetListing, CopyListing, PutListings, RelayNotice,
                 DeliverNotice, ForgetRequest, NameRecords, TablePayload, SendUnsent, GetRecordings,
                 RecordingsMessage, PreparePreload, PreloadPart, PreloadShare, EndPreload, Invalidation,
                 Member, PingResponse, ChunkHeader, ListingHeader, ListingUnchanged, PageMessage,
                 MissingListings, Receipt, Refusal, Ack, SendOutcome, PreloadRoom, PreloadReport>;

/// A response is a series of frames: this header, an encrypted message, and raw bytes. A frame with neither
/// is a heartbeat.
struct FrameHeader {
  std::uint32_t encrypted_bytes = 0;
  std::uint32_t raw_bytes = 0;
};

std::string encrypt_message(const Cipher& cipher, std::string_view context, const PeerMessage& message);

/// Fails as `denied` if the message was encrypted with another secret or context, or is damaged.
Result<PeerMessage> decrypt_message(const Cipher& cipher, std::string_view context,
                                    std::string_view encrypted);

/// Returns nothing if the message can't be decrypted, or is of another type.
template <class T>
std::optional<T> decrypt_as(const Cipher& cipher, std::string_view context, std::string_view encrypted) {
  Result<PeerMessage> message = decrypt_message(cipher, context, encrypted);
  T* content = message ? std::get_if<T>(&*message) : nullptr;
  return content != nullptr ? std::optional(std::move(*content)) : std::nullopt;
}

/// The cipher context that ties a frame to its request, and to its position in the response.
std::string frame_context(std::string_view encrypted_request, std::uint64_t number);

/// The value of kProofHeader. It lets a member reject a request without the token before reading the body.
std::string proof_for(const Cipher& cipher, std::uint64_t body_bytes);
bool is_valid_proof(std::string_view proof, const Cipher& cipher, std::uint64_t body_bytes);

/// Whether the chunks, and the part if there is one, lie within the object.
bool is_valid(const WantedChunks& want);

inline Object object_of(const WireIdentity& identity, const WantedChunks& want) {
  return {.origin = identity.origin, .key = want.key, .version = want.version, .size = want.size};
}

inline WantedChunks wanted_chunks_of(const Object& object, ChunkRange range, bool is_proven) {
  return {.key = object.key,
          .version = object.version,
          .size = object.size,
          .run = range,
          .is_proven = is_proven};
}

}  // namespace feedline::cluster
