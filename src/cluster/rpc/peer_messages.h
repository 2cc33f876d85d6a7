// What members say to each other. docs/cluster.md has the framing.
//
// Messages and fields travel by name, and a missing field has its default. So releases that only add to them
// work together. Any other change needs a new kProtocol, and members of different protocols leave each other
// alone.
#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "cluster/placement/member.h"
#include "core/object.h"
#include "crypto/cipher.h"
#include "disk_cache/block_checksums.h"
#include "sources/source.h"

namespace feedline::cluster {

inline constexpr unsigned kProtocol = 1;
inline constexpr std::string_view kPeerPath = "/-/peer/";  ///< The protocol follows. No source has this name.
inline constexpr std::string_view kProofHeader = "x-feedline-proof";

/// A question or a reply may hold the listing of a folder with a million names.
inline constexpr std::uint64_t kMaxMessageBytes = 128 * kMiB;

/// A member that is at work on a question says so this often, and one that is silent for long is taken for
/// dead.
inline constexpr Duration kHeartbeatInterval = 250ms;
inline constexpr Duration kPeerTimeout = 1500ms;

/// Whose right a question rests on. It is an Identity, as far as another machine can use one.
struct WireIdentity {
  std::string origin;
  std::string principal;
};

/// Chunks of one group.
struct WantedChunks {
  std::string key;
  std::string version;
  std::uint64_t size = 0;
  ChunkRange run;
  bool is_proven = false;  ///< The source has shown this version to the asker.
};

/// One named source or table, or its removal. Of two with one name, the later counts.
struct NameRecord {
  std::string name;
  WallTime time;
  std::string definition;  ///< Empty if it is removed. It holds secrets.
};

/// Answered by a Greeting.
struct Ping {};

/// How far a member goes for chunks that it lacks.
enum class MissPolicy : std::uint8_t {
  cached_only,     ///< Nowhere.
  wait_for_fetch,  ///< It waits for those that it is getting for itself.
  fetch_or_refer,  ///< It gets them, or names a member that has them.
  always_fetch     ///< It gets them.
};

/// Each want is answered by its Chunks, in order, or by some and then a Refusal.
struct GetChunks {
  WireIdentity reader;
  std::vector<WantedChunks> wants;
  MissPolicy effort = MissPolicy::cached_only;
  MemberId asker = 0;
  std::string spared;                       ///< That of a Claim.
  std::optional<PresignedRequest> request;  ///< For the one want of a fetch.
  bool checks = false;  ///< The last answer was damaged, so the bytes are checked before they are sent.
};

/// The member is to have the chunks, and to keep them for the cluster. Answered by Agreed or a Refusal.
struct PutReplica {
  WireIdentity reader;
  WantedChunks want;
  std::optional<PresignedRequest> request;
  MemberId holder = 0;  ///< One that has them.
  unsigned replicas = 1;
  WallTime pinned_until;
  std::string spared;  ///< These two are those of a Claim.
  bool even_busy = false;
};

/// Clocks differ, so times travel as ages.
struct ListingMessage {
  std::string rows;
  std::string text;
  Duration age = 0s;
  bool is_complete = false;  ///< An earlier release leaves out the objects whose names have to be escaped.
};

/// Answered by a FolderListing or a Refusal.
struct GetListing {
  WireIdentity reader;
  std::string prefix;
  Duration max_age = 0s;
  bool with_siblings = false;  ///< The folders that follow it are going to be asked for.
};

// These are answered by Agreed.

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
  bool bytes = false;
};

/// Answered by the other's own, after it has taken these in.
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
  std::uint64_t registrations = 0;  ///< A hash of them.
};

/// Its bytes follow it unsealed. The checksums are those that were made when they came from the source.
struct ChunkHeader {
  Checksums checksums;
};

struct Refusal {
  enum class Reason : std::uint8_t { absent, unauthorized, referred, cache_full };
  Reason reason = Reason::absent;
  MemberId holder = 0;  ///< To whom the asker is referred.
};

struct Ack {
  std::uint64_t bytes = 0;  ///< How many were evicted.
};

/// A question about tables, or its answer. The layer above knows what it says.
struct TablePayload {
  std::string bytes;
};

using PeerMessage =
    std::variant<Ping, GetChunks, PutReplica, GetListing, PutListing, Invalidation, ForgetRequest,
                 NameRecords, Member, PingResponse, ChunkHeader, ListingMessage, Refusal, Ack, TablePayload>;

/// An answer is a series of frames: this head, a sealed message, and raw bytes. With neither, it is a
/// heartbeat.
struct FrameHeader {
  std::uint32_t encrypted_bytes = 0;
  std::uint32_t raw_bytes = 0;
};

std::string encrypt_message(const Cipher& cipher, std::string_view context, const PeerMessage& message);

/// Fails as `denied` if it was sealed with another secret or context, or is damaged.
Result<PeerMessage> decrypt_message(const Cipher& cipher, std::string_view context,
                                    std::string_view encrypted);

/// Ties a frame to its question and to its position in the answer.
std::string frame_context(std::string_view encrypted_request, std::uint64_t number);

/// Lets a member turn a stranger away before it has taken in the body.
std::string proof_for(const Cipher& cipher, std::uint64_t body_bytes);

inline Object object_of(const WireIdentity& identity, const WantedChunks& want) {
  return {.origin = identity.origin, .key = want.key, .version = want.version, .size = want.size};
}

inline WantedChunks wanted_chunks_of(const Object& object, ChunkRange run, bool is_proven) {
  return {
      .key = object.key, .version = object.version, .size = object.size, .run = run, .is_proven = is_proven};
}

}  // namespace feedline::cluster
