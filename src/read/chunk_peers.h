#pragma once

#include <functional>
#include <optional>

#include "base/buffer.h"
#include "base/cancel.h"
#include "core/object.h"
#include "core/scheduler.h"
#include "disk_cache/disk_space.h"

namespace feedline {

/// This member's part in a fetch that involves the cluster.
struct PeerFetchOptions {
  /// Who is asked first. A reader asks its zone's owner, which asks the owner, which asks earlier owners.
  enum class FirstAsked : std::uint8_t { zone_owner, owner, earlier_owners, source };

  FirstAsked first_asked = FirstAsked::zone_owner;
  bool is_replica = false;   ///< This member stores the chunks for the cluster, even if it is not the owner.
  std::uint64_t holder = 0;  ///< The ID of a member that is known to have the chunks, or 0.
  bool is_authorized = false;  ///< The source has shown this version to the principal that wants it.
  bool is_awaited = false;     ///< A reader is waiting.
  unsigned replicas = 1;
};

/// One fetch of adjacent chunks, all of one chunk group, from other members.
struct PeerFetch {
  const Object& object;
  ChunkRange rest;                ///< The chunks that have not arrived yet.
  std::optional<ByteRange> part;  ///< If set, only these bytes of the one chunk are wanted.
  PeerFetchOptions options;
  const AdmissionOptions& admission;
  std::function<void(Buffer bytes)> on_chunk;  ///< Gets the chunks in order, and only intact ones.
  std::function<Result<>()> authorize;  ///< Asks the source whether the principal may read this version.
  const Cancel& cancel;
};

/// The other members of a cluster, as a fetcher needs them. Thread-safe.
class ChunkPeers {
 public:
  virtual ~ChunkPeers() = default;

  /// Runs the fetches of chunks that other members own.
  virtual Scheduler& scheduler() = 0;

  /// Whether placement makes this member the owner of the chunk.
  [[nodiscard]] virtual bool is_owner(const Object& object, std::uint64_t chunk) const = 0;

  /// Whether the latest reads suggest that another member owns the object and has it cached.
  [[nodiscard]] virtual bool is_likely_at_owner(const Object& object) const = 0;

  /// Gets what peers can supply, and leaves `fetch.rest` to the source. Returns true if the owner could not
  /// fetch those chunks, and so should be handed them. Fails only if it is cancelled or the authorization
  /// fails.
  virtual Result<bool> fetch_from_peers(PeerFetch& fetch) = 0;

  enum class OwnerStatus : std::uint8_t { has_cached, is_full, has_failed, cannot_fetch };

  /// Has the owner fetch the chunks and keep them. None comes to this member.
  virtual OwnerStatus prefetch_at_owner(const Object& object, ChunkRange range,
                                        const AdmissionOptions& admission, const Cancel& cancel) = 0;

  /// Says whether it is this member's task to prefetch an object. One thread at a time may call it.
  using IsAssigned = std::function<bool(const Object& object)>;

  /// Divides the prefetch of a folder or a tree among the members that are reading it. This member counts as
  /// one of them for as long as `is_reading`, which must not refer to the view.
  virtual IsAssigned share_prefetch(const std::string& prefix, bool is_tree,
                                    std::function<bool()> is_reading) = 0;

  /// Has the owner cache the chunks, or if it is full, one of the next members in rank. Returns whether one
  /// of them does.
  virtual bool place_elsewhere(const Object& object, ChunkRange range, const AdmissionOptions& admission,
                               const PeerFetchOptions& options, const Cancel& cancel) = 0;

  /// Like `place_elsewhere`, for chunks that are here, if only in memory: this member has fetched them for an
  /// owner that could not, or owns them and is full.
  virtual void hand_over(const Object& object, ChunkRange range, const std::string& protected_prefix,
                         const Cancel& cancel) = 0;
};

}  // namespace feedline
