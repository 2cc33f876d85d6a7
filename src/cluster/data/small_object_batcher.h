// Small objects are requested from peers in batches. A caller that wants one joins the peer's queue, and one
// of the waiting callers sends a request for all of them. So a lone reader waits for nobody, and a bulk fetch
// costs one request for dozens of objects.
#pragma once

#include <deque>
#include <map>

#include "base/condition_variable.h"
#include "base/mutex.h"
#include "cluster/membership/member_list.h"

namespace feedline::cluster {

/// A peer's response for one chunk.
struct ChunkResponse {
  std::optional<Buffer> bytes;  ///< Set only if the checksums match.
  MaybeRefusal refusal;         ///< With neither, the bytes were damaged or the peer failed.
};

/// Verifies the next message of a response, which should be a chunk of `size` bytes.
ChunkResponse check_chunk_response(PeerMessage message, Buffer raw, std::uint64_t size);

/// Thread-safe.
class SmallObjectBatcher {
 public:
  explicit SmallObjectBatcher(WireIdentity identity) : identity_(std::move(identity)) {}

  /// Gets a small object if the peer has it cached. The call can't be cancelled, but it ends when a silent
  /// peer times out.
  ChunkResponse get_if_cached(const Peer& peer, WantedChunks want);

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

  void send(PeerClient& client, const std::vector<Waiter*>& batch);
  void finish(Waiter& waiter, ChunkResponse response);

  const WireIdentity identity_;
  Mutex mutex_;  // It also guards the waiters in the queues.
  std::map<MemberId, Queue> queues_ FL_GUARDED_BY(mutex_);
};

}  // namespace feedline::cluster
