// Small requests go to a peer in batches. A caller joins the peer's queue, and one of the waiting callers
// sends a request for all of them. So a lone reader waits for nobody, and a bulk fetch costs one request for
// dozens of objects.
#pragma once

#include <deque>
#include <map>

#include "base/condition_variable.h"
#include "base/mutex.h"
#include "cluster/membership/member_list.h"

namespace feedline::cluster {

/// A peer's response for one chunk. With nothing set, the bytes were damaged or the peer failed.
struct ChunkResponse {
  std::optional<Buffer> bytes;  ///< Set only if the checksums match.
  MaybeRefusal refusal;
  std::optional<Ack> ack;
};

/// Verifies the next message of a response, which should be a chunk of `size` bytes.
ChunkResponse check_chunk_response(PeerMessage message, Buffer raw, std::uint64_t size);

/// Thread-safe.
class ChunkBatcher {
 public:
  ChunkBatcher(WireIdentity identity, MemberId self) : identity_(std::move(identity)), self_(self) {}

  /// For a want whose response is one message: a small object, a part of a chunk, or a prefetch. While
  /// another caller sends it, only that caller's `cancel` counts.
  ChunkResponse request(const Peer& peer, MissPolicy miss_policy, WantedChunks want, const Cancel& cancel);

 private:
  struct Waiter {
    WantedChunks want;
    ChunkResponse response;
    bool is_taken = false;  // Another caller has put it in a batch.
    bool is_done = false;
    ConditionVariable wakeup;
  };

  struct Queue {
    std::deque<Waiter*> waiting;
    unsigned senders = 0;
  };

  void send(PeerClient& client, MissPolicy miss_policy, const std::vector<Waiter*>& batch,
            const Cancel& cancel);
  void finish(Waiter& waiter, ChunkResponse response);

  const WireIdentity identity_;
  const MemberId self_;
  Mutex mutex_;  // It also guards the waiters in the queues.
  std::map<std::pair<MemberId, MissPolicy>, Queue> queues_ FL_GUARDED_BY(mutex_);
};

}  // namespace feedline::cluster
