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
#include "core/workspace_peers.h"
#include "crypto/cipher.h"
#include "disk_cache/block_checksums.h"
#include "sources/source.h"

namespace feedline::cluster {

inline constexpr unsigned kProtocol = 1;

/// The path of a request is this, followed by the protocol's number. No source can be named "-".
inline constexpr std::string_view kPeerPath = "/-/peer/";
inline constexpr std::string_view kProofHeader = "x-feedline-proof";

/// A request or a response may hold the listing of a folder with a million names.
inline constexpr std::uint64_t kMaxMessageBytes = 128 * kMiB;

/// A member sends heartbeats at this interval while it works on a request. One that is silent for the timeout
/// counts as down.
inline constexpr Duration kHeartbeatInterval = 250ms;
inline constexpr Duration kPeerTimeout = 1500ms;

/// The identity on whose behalf a request is made: the part of a SourceIdentity that another machine can use.
struct WireIdentity {
  std::string origin;
  std::string principal;
};

/// Adjacent chunks within one chunk group of an object.
struct WantedChunks {
  std::string key;
  std::string version;
  std::uint64_t size = 0;
  ChunkRange run;
  bool is_proven = false;  ///< The source has authorized the requester for this version.
};

/// One named source or table, or its removal. Of two records with one name, the later wins.
struct NameRecord {
  std::string name;
  WallTime time;
  std::string definition;  ///< Empty if it is removed. It holds secrets.
};

/// The response is a PingResponse.
struct Ping {};

/// What a member does about requested chunks that it has not cached.
enum class MissPolicy : std::uint8_t {
  cached_only,     ///< Refuses.
  wait_for_fetch,  ///< Waits for chunks that it is already fetching for itself.
  fetch_or_refer,  ///< Fetches them, or refers to a member that has them.
  always_fetch     ///< Fetches them.
};

/// For each of `wants`, the response has a ChunkHeader for each chunk, in order, or for some chunks and then
/// a Refusal.
struct GetChunks {
  WireIdentity reader;
  std::vector<WantedChunks> wants;
  MissPolicy effort = MissPolicy::cached_only;
  MemberId asker = 0;
  std::string spared;                       ///< AdmissionOptions::protected_prefix.
  std::optional<PresignedRequest> request;  ///< Lets the peer fetch the object. Only with one want.
  bool checks = false;  ///< The last response was damaged, so verify the bytes before sending them.
};

/// Asks a member to fetch chunks and store them as a replica. The response is an Ack or a Refusal.
struct PutReplica {
  WireIdentity reader;
  WantedChunks want;
  std::optional<PresignedRequest> request;
  MemberId holder = 0;  ///< A member that has the chunks, or 0.
  unsigned replicas = 1;
  WallTime pinned_until;
  std::string spared;  ///< These two are `protected_prefix` and `may_evict_active` of AdmissionOptions.
  bool even_busy = false;
};

/// A Listing in its stored form. Clocks differ between machines, so its time is sent as an age.
struct ListingMessage {
  std::string rows;
  std::string text;
  Duration age = 0s;
  bool is_complete = false;    ///< False from releases that leave out objects with escaped names.
  bool is_over_limit = false;  ///< It has no entries, because the folder is past the request's `entry_limit`.
};

/// The response is a ListingMessage or a Refusal.
struct GetListing {
  WireIdentity reader;
  std::string prefix;
  Duration max_age = 0s;
  bool with_siblings = false;              ///< The following sibling folders will be requested next.
  std::uint64_t entry_limit = UINT64_MAX;  ///< A larger folder is not listed for this request.
};

// The response to each of the next three is an Ack.

struct PutListing {
  WireIdentity reader;
  std::string prefix;
  ListingMessage listing;
};

/// Objects that a member has changed in their source.
struct Invalidation {
  struct ChangedKey {
    std::string origin;
    std::string key;
    bool with_folders = false;  ///< The folders above it may have come or gone with it.
    bool is_tree = false;       ///< The key is a folder's path, and anything beneath it may have changed.
  };
  MemberId writer = 0;
  std::vector<ChangedKey> keys;
};

/// `feedline evict` or `feedline refresh`.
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
  std::uint64_t used_bytes = 0;
  std::uint64_t pinned_bytes = 0;
  std::uint64_t hit_bytes = 0;
  std::uint64_t peer_bytes = 0;
  std::uint64_t fetched_bytes = 0;
  std::uint64_t shared_bytes = 0;
  std::uint64_t registrations = 0;  ///< The digest of its replicated names.
};

/// The chunk's bytes follow, unencrypted. The checksums were computed when the bytes came from the source.
struct ChunkHeader {
  Checksums checksums;
};

struct Refusal {
  enum class Reason : std::uint8_t { absent, unauthorized, referred, cache_full };
  Reason reason = Reason::absent;
  MemberId holder = 0;  ///< The member to which the requester is referred.
};

/// Nothing unless the peer has refused the request.
using MaybeRefusal = std::optional<Refusal>;

struct Ack {
  std::uint64_t bytes = 0;  ///< The bytes evicted, for a ForgetRequest.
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

  auto operator<=>(const UnsentFolder&) const = default;
};

/// Replaces the sender's earlier intents. The response is an Ack.
struct WriteIntents {
  MemberId holder = 0;
  WallTime time;
  std::vector<UnsentFolder> folders;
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

/// As a request, it asks the receiver to add these to its own, and the response is an Ack.
struct RecordingsMessage {
  std::string name;
  std::string encoded;
};

using PeerMessage =
    std::variant<Ping, GetChunks, PutReplica, GetListing, PutListing, Invalidation, ForgetRequest,
                 NameRecords, Member, PingResponse, ChunkHeader, ListingMessage, Refusal, Ack, TablePayload,
                 WriteIntents, SendUnsent, SendOutcome, GetRecordings, RecordingsMessage>;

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
