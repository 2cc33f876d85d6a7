#pragma once

#include <list>

#include "base/async_mutex.h"
#include "cluster/notices/notice_router.h"

namespace feedline::cluster {

/// Tells all members what this one has mounted, and which datasets it is reading. Thread-safe.
class OwnSubscriptions {
 public:
  struct Subscriber {
    Topic topic;
    std::function<bool()> is_active;  ///< The subscription ends once this is false.

    /// Is told when another member last changed the folder, if that was before the subscription.
    std::function<void(WallTime time)> on_earlier_change;
  };

  /// Receives the members that had write intents in a topic before this member subscribed to it.
  using OnHolders = std::function<void(const std::vector<MemberId>& holders)>;

  OwnSubscriptions(MemberId self, MemberDirectory& directory, NoticeRouter& router, OnHolders on_holders);
  OwnSubscriptions(OwnSubscriptions&&) = delete;
  ~OwnSubscriptions() { stopping_ = true; }

  /// Publishes the subscriptions so far. Call it once the peers are known.
  void start(const Cancel& cancel);

  /// After `start`, it returns once the members that are up know of the subscription.
  void add(Subscriber subscriber);

  /// Like `add`, for the prefetch of a dataset.
  void add_dataset(std::uint64_t dataset, std::function<bool()> is_active);

  /// A peer has this version of them. It is above the present one only if the clock has been set back.
  void observe_version(std::uint64_t version);

  /// Its version is 0 until `start`.
  Subscriptions current();

 private:
  struct Entry {
    Subscriber subscriber;
    std::optional<WallTime> earlier_change;  // Set once the topic is published. Zero if there was none.
  };

  void publish_if_changed(const Cancel& cancel);

  /// Drops what has ended. Returns the subscriptions if they have to be published.
  std::optional<Subscriptions> update() FL_REQUIRES(mutex_);

  MemberDirectory& directory_;
  NoticeRouter& router_;
  const OnHolders on_holders_;
  std::atomic<bool> stopping_ = false;
  std::atomic<bool> has_started_ = false;

  AsyncMutex publishing_;  // Taken before mutex_.
  Mutex mutex_;
  std::list<Entry> entries_ FL_GUARDED_BY(mutex_);
  std::map<std::uint64_t, std::function<bool()>> datasets_ FL_GUARDED_BY(mutex_);
  Subscriptions current_ FL_GUARDED_BY(mutex_);
  bool is_published_ FL_GUARDED_BY(mutex_) = false;

  PeriodicTask ticker_;
};

}  // namespace feedline::cluster
