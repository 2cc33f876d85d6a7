#pragma once

#include <condition_variable>
#include <deque>
#include <thread>

#include "base/condition_variable.h"
#include "base/mutex.h"
#include "cluster/rpc/peer_messages.h"

namespace feedline::cluster {

/// Sends invalidations, which tell the other members which objects this member has changed. It sends them in
/// batches on a thread of its own, so no writer waits. Thread-safe.
class InvalidationSender {
 public:
  /// Sending is best effort. A member that misses an invalidation sees the changes within its TTL.
  using Send = std::function<void(std::vector<Invalidation::ChangedKey> keys, const Cancel& cancel)>;

  explicit InvalidationSender(Send send);

  /// If too many keys are waiting, they are replaced by one for the folder that holds them all.
  void add(Invalidation::ChangedKey key);

  /// Waits until all keys that were added so far have been sent. Returns false if it is cancelled first.
  bool flush(const Cancel& cancel);

 private:
  void merge_waiting() FL_REQUIRES(mutex_);
  void run(const std::stop_token& stop);

  const Send send_;

  Mutex mutex_;
  std::condition_variable_any added_;
  ConditionVariable sent_;
  std::deque<Invalidation::ChangedKey> waiting_ FL_GUARDED_BY(mutex_);
  std::uint64_t added_count_ FL_GUARDED_BY(mutex_) = 0;
  std::uint64_t sent_count_ FL_GUARDED_BY(mutex_) = 0;

  std::jthread thread_;
};

}  // namespace feedline::cluster
