// Small files travel between members in batches. Whoever wants one joins the queue of its member, and one of
// those who wait sends for all of them. So a lone reader waits for nobody, and a sweep costs a request for
// dozens of files.
#pragma once

#include <condition_variable>
#include <deque>
#include <map>

#include "base/mutex.h"
#include "cache/cluster/roster.h"

namespace feedline::cluster {

/// What a member has sent of one want.
struct Arrival {
  std::optional<std::string> bytes;  ///< Only if they are intact.
  std::optional<Refusal> refusal;    ///< With neither, they were damaged or the member has failed.
};

/// Checks the next message of an answer, which should be a chunk of `size` bytes.
Arrival arrival_of(Message message, std::string raw, std::uint64_t size);

/// Thread-safe.
class Batches {
 public:
  explicit Batches(Reader reader) : reader_(std::move(reader)) {}

  /// Asks for a small object, if the member has it at hand. It waits no longer than the member's silence is
  /// borne.
  Arrival look(const Peer& peer, Want want);

 private:
  struct Waiter {
    Want want;
    Arrival arrival;
    bool is_taken = false;
    bool is_done = false;
    std::condition_variable called;
  };

  struct Queue {
    std::deque<Waiter*> waiting;
    unsigned senders = 0;
  };

  void send(Link& link, const std::vector<Waiter*>& batch);
  void finish(Waiter& waiter, Arrival arrival);

  const Reader reader_;
  Mutex mutex_;  // Guards the queues and their waiters.
  std::map<MemberId, Queue> queues_;
};

}  // namespace feedline::cluster
