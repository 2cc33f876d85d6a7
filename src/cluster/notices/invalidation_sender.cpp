#include "cluster/notices/invalidation_sender.h"

#include <algorithm>

namespace feedline::cluster {
namespace {

constexpr std::size_t kMaxWaitingKeys = 100'000;

}  // namespace

InvalidationSender::InvalidationSender(Send send)
    : send_(std::move(send)), thread_([this](const std::stop_token& stop) { run(stop); }) {}

void InvalidationSender::add(Invalidation::ChangedKey key) {
  const MutexLock lock(mutex_);
  waiting_.push_back(std::move(key));
  ++added_count_;
  limit_keys(waiting_, kMaxWaitingKeys);
  added_.notify_one();
}

bool InvalidationSender::flush(const Cancel& cancel) {
  MutexLock lock(mutex_);
  return wait_for(sent_, lock, cancel,
                  [&, wanted = added_count_] FL_REQUIRES(mutex_) { return sent_count_ >= wanted; });
}

void InvalidationSender::run(const std::stop_token& stop) {
  const Cancel stopping = [&] { return stop.stop_requested(); };
  MutexLock lock(mutex_);
  while (added_.wait(lock, stop, [&] FL_REQUIRES(mutex_) { return !waiting_.empty(); }) && !stopping()) {
    const auto end =
        waiting_.begin() + static_cast<std::ptrdiff_t>(std::min(waiting_.size(), kKeysPerInvalidation));
    ChangedKeys keys(std::move_iterator(waiting_.begin()), std::move_iterator(end));
    waiting_.erase(waiting_.begin(), end);
    // Each key that is left stands for one call of `add`, except merged keys, which stand for many and are at
    // the front. While one of those waits, the count can't advance.
    const bool has_merged_keys = !waiting_.empty() && waiting_.front().is_tree;
    const std::uint64_t reached = has_merged_keys ? sent_count_ : added_count_ - waiting_.size();
    lock.unlock();

    const Instant next = SteadyClock::now() + kInterval;
    send_(std::move(keys), stopping);

    lock.lock();
    sent_count_ = reached;
    sent_.notify_all();
    const MutexUnlock unlock(mutex_);
    std::this_thread::sleep_until(next);
  }
}

}  // namespace feedline::cluster
