// Small files travel between members in batches. Whoever wants one joins the queue of its member, and one of
// those who wait sends for all of them. So a lone reader waits for nobody, and a sweep costs a request for
// dozens of files.
#pragma once

#include <condition_variable>
#include <deque>
#include <map>

#include "base/mutex.h"
#include "cluster/membership/member_list.h"

namespace feedline::cluster {

/// What a member has sent of one want.
struct ChunkResponse {
  std::optional<std::string> bytes;  ///< Only if they are intact.
  std::optional<Refusal> refusal;    ///< With neither, they were damaged or the member has failed.
};

/// Checks the next message of an answer, which should be a chunk of `size` bytes.
ChunkResponse check_chunk_response(PeerMessage message, std::string raw, std::uint64_t size);

/// Thread-safe.
class SmallObjectBatcher {
 public:
  explicit SmallObjectBatcher(WireIdentity identity) : identity_(std::move(identity)) {}

  /// Asks for a small object, if the member has it at hand. It waits no longer than the member's silence is
  /// borne.
  ChunkResponse get_if_cached(const Peer& peer, WantedChunks want);

 private:
  struct Waiter {
    WantedChunks want;
    ChunkResponse response;
    bool is_taken = false;
    bool is_done = false;
    std::condition_variable wakeup;
  };

  struct Queue {
    std::deque<Waiter*> waiting;
    unsigned senders = 0;
  };

  void send(PeerClient& client, const std::vector<Waiter*>& batch);
  void finish(Waiter& waiter, ChunkResponse response);

  const WireIdentity identity_;
  Mutex mutex_;  // Guards the queues and their waiters.
  std::map<MemberId, Queue> queues_;
};

}  // namespace feedline::cluster
