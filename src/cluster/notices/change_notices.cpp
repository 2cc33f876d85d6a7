#include "cluster/notices/change_notices.h"

#include <algorithm>
#include <ranges>

namespace feedline::cluster {

ChangeNotices::ChangeNotices(MemberList& members, MemberDirectory& directory, NoticeRouter& router)
    : members_(members),
      directory_(directory),
      router_(router),
      sender_(std::bind_front(&ChangeNotices::send, this)) {}

/// The change is recorded before its recipients are chosen. So a new subscriber either gets the notice, or is
/// told of the change when it subscribes.
void ChangeNotices::add(Invalidation::ChangedKey changed) {
  {
    const MutexLock lock(mutex_);
    ChangedTree& tree = changed_[changed.origin];
    tree.folder.push_back(changed);
    limit_keys(tree.folder, 0);
    tree.time = SteadyClock::now();
  }
  sender_.add(std::move(changed));
}

std::optional<Duration> ChangeNotices::last_change_age(const Topic& topic) {
  const MutexLock lock(mutex_);
  const auto tree = changed_.find(topic.origin);
  return tree != changed_.end() && concerns(tree->second.folder.front(), topic)
             ? std::optional(SteadyClock::now() - tree->second.time)
             : std::nullopt;
}

void ChangeNotices::send(const ChangedKeys& keys, const Cancel& cancel) {
  started_.wait(cancel);
  ChangedKeys trees = keys;
  limit_keys(trees, 0);
  std::vector<Notice> notices;
  for (const Invalidation::ChangedKey& tree : trees) {
    for (const Topic& topic : directory_.topics_of(tree.origin)) {
      const auto is_in_topic = [&](const Invalidation::ChangedKey& changed) {
        return concerns(changed, topic);
      };
      if (is_in_topic(tree) && std::ranges::any_of(keys, is_in_topic)) {
        const Invalidation invalidation{
            .writer = members_.self().id,
            .keys = keys | std::views::filter(is_in_topic) | std::ranges::to<std::vector>()};
        notices.push_back({.topic = topic, .invalidations = {invalidation}});
      }
    }
  }
  std::atomic<bool> is_delivered = !members_.has_unidentified_peer();
  std::ignore = parallel_for(notices.size(), NoticeRouter::kBranches, [&](std::size_t index) {
    if (!router_.publish(notices[index], cancel).unreached.empty()) {
      is_delivered = false;
    }
    return Result<>();
  });
  if (!is_delivered) {
    const MutexLock lock(mutex_);
    undelivered_.append_range(keys);
    limit_keys(undelivered_, InvalidationSender::kKeysPerInvalidation);
  }
}

Result<> ChangeNotices::flush(const Post& post, const Cancel& cancel) {
  if (!started_.wait(cancel) || !sender_.flush(cancel) || !posting_.lock(cancel)) {
    return cancelled();
  }
  const std::unique_lock posting(posting_, std::adopt_lock);
  MutexLock lock(mutex_);
  const Invalidation invalidation{.writer = members_.self().id, .keys = std::exchange(undelivered_, {})};
  lock.unlock();
  Result<> posted = invalidation.keys.empty() ? Result<>() : post(invalidation, cancel);
  if (!posted) {
    lock.lock();
    undelivered_.append_range(invalidation.keys);
    limit_keys(undelivered_, InvalidationSender::kKeysPerInvalidation);
  }
  return posted;
}

}  // namespace feedline::cluster
