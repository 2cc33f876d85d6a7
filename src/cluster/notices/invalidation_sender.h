#pragma once

#include <condition_variable>
#include <thread>

#include "base/condition_variable.h"
#include "base/mutex.h"
#include "cluster/notices/changed_keys.h"

namespace feedline::cluster {

/// Sends invalidations, which tell the other members which objects this member has changed. It sends them in
/// batches on a thread of its own, so no writer waits. Thread-safe.
class InvalidationSender {
 public:
  /// Even with the longest keys, an invalidation then stays below etcd's limit of 1.5 MiB.
  static constexpr std::size_t kKeysPerInvalidation = 1000;

  /// A busy writer's changes are batched for this long.
  static constexpr Duration kInterval = 50ms;

  using Send = std::function<void(ChangedKeys keys, const Cancel& cancel)>;

  explicit InvalidationSender(Send send);

  /// If too many keys are waiting, they are replaced by one for the folder that holds them all.
  void add(Invalidation::ChangedKey key);

  /// Waits until all keys that were added so far have been sent. Returns false if it is cancelled first.
  bool flush(const Cancel& cancel);

 private:
  void run(const std::stop_token& stop);

  const Send send_;

  Mutex mutex_;
  std::condition_variable_any added_;
  ConditionVariable sent_;
  ChangedKeys waiting_ FL_GUARDED_BY(mutex_);
  std::uint64_t added_count_ FL_GUARDED_BY(mutex_) = 0;
  std::uint64_t sent_count_ FL_GUARDED_BY(mutex_) = 0;

  std::jthread thread_;
};

}  // namespace feedline::cluster
