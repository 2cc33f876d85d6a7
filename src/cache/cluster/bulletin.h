#pragma once

#include <condition_variable>
#include <deque>
#include <thread>

#include "base/mutex.h"
#include "cache/cluster/wire.h"

namespace feedline::cluster {

/// Tells the other members which objects this one has changed. No writer waits for it. Thread-safe.
class Bulletin {
 public:
  /// A member that doesn't get a notice sees the changes within its TTL.
  using Post = std::function<void(std::vector<Changed::Key> keys, const Cancel& cancel)>;

  explicit Bulletin(Post post);

  /// If too many keys are waiting, they are replaced by one for the folder that holds them all.
  void add(Changed::Key key);

  /// Returns false if cancelled before all that was added so far has been posted.
  bool flush(const Cancel& cancel);

 private:
  void merge_waiting();  // Needs mutex_.
  void work(const std::stop_token& stop);

  const Post post_;

  Mutex mutex_;  // Guards all of the below but thread_.
  std::condition_variable_any added_;
  std::condition_variable posted_;
  std::deque<Changed::Key> waiting_;
  std::uint64_t added_count_ = 0;
  std::uint64_t posted_count_ = 0;

  std::jthread thread_;
};

}  // namespace feedline::cluster
