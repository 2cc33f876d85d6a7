#pragma once

#include <condition_variable>
#include <deque>
#include <thread>

#include "base/mutex.h"
#include "cluster/rpc/peer_messages.h"

namespace feedline::cluster {

/// Tells the other members which objects this one has changed. No writer waits for it. Thread-safe.
class InvalidationSender {
 public:
  /// A member that doesn't get a notice sees the changes within its TTL.
  using Send = std::function<void(std::vector<Invalidation::ChangedKey> keys, const Cancel& cancel)>;

  explicit InvalidationSender(Send send);

  /// If too many keys are waiting, they are replaced by one for the folder that holds them all.
  void add(Invalidation::ChangedKey key);

  /// Returns false if cancelled before all that was added so far has been posted.
  bool flush(const Cancel& cancel);

 private:
  void merge_waiting();  // Needs mutex_.
  void run(const std::stop_token& stop);

  const Send send_;

  Mutex mutex_;  // Guards all of the below but thread_.
  std::condition_variable_any added_;
  std::condition_variable sent_;
  std::deque<Invalidation::ChangedKey> waiting_;
  std::uint64_t added_count_ = 0;
  std::uint64_t sent_count_ = 0;

  std::jthread thread_;
};

}  // namespace feedline::cluster
