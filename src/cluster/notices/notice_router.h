// This folder tells members of each other's changes. A member subscribes to the folders that it has mounted
// (OwnSubscriptions), and gets notices only for those topics. ChangeNotices sends those of changed objects,
// and NoticeRouter, below, carries all kinds.
//
// With a few subscribers, the sender calls each of them. With more, it calls the topic's relay, which is the
// subscriber with the best rank. The relay merges the notices of all senders into rounds, and sends each
// round down a tree of the subscribers. So when all members write at once, each makes one call, and gets one
// for each round. If a member can't be reached, the next takes its place in the tree, and the tree's root
// sends it a summary once it is back.
#pragma once

#include "base/promise.h"
#include "base/thread_group.h"
#include "cluster/membership/member_directory.h"
#include "cluster/membership/member_list.h"
#include "cluster/notices/changed_keys.h"

namespace feedline::cluster {

/// Thread-safe.
class NoticeRouter {
 public:
  /// No member calls more than this many others for one notice.
  static constexpr std::size_t kBranches = 8;

  /// A relay's rounds for one topic begin at least this far apart.
  static constexpr Duration kRoundInterval = 20ms;

  /// Puts a notice into effect on this member. The notice may include what this member has sent.
  using Apply = std::function<Receipt(const Notice& notice, bool is_late)>;

  /// Divides recipients into at most kBranches parts. The first of each part forwards to the rest of it.
  static std::vector<std::span<const MemberId>> branches_of(std::span<const MemberId> recipients);

  static PlacementKey relay_key_of(const Topic& topic);

  /// Adds the content of `more`, which has the same topic.
  static void merge(Notice& notice, const Notice& more);

  NoticeRouter(MemberList& members, MemberDirectory& directory, Apply apply);
  NoticeRouter(NoticeRouter&&) = delete;
  ~NoticeRouter() { stopping_ = true; }

  /// Returns once the recipients that can be reached have applied the notice.
  Receipt publish(const Notice& notice, const Cancel& cancel);

  /// Sends the keys to one peer in the background, as soon as it can be reached.
  void send_later(MemberId id, const ChangedKeys& keys);

  Receipt handle(const RelayNotice& request);
  Receipt handle(const DeliverNotice& request);

 private:
  struct Round {
    Notice notice;
    Promise<Receipt> receipt;
  };

  struct Relay {
    std::shared_ptr<Round> next;  // It takes the notices that arrive.
    bool is_delivering = false;
    Instant last_start;
  };

  /// Write intents have rounds of their own. A writer waits for those while it holds the kernel's lock of a
  /// folder, and applying an invalidation may wait for that lock.
  using RelayKey = std::pair<Topic, bool>;

  struct Missed {
    ChangedKeys keys;
    bool has_subscriptions = false;
  };

  std::vector<MemberId> recipients_of(const Topic& topic);
  Receipt deliver_round(const Notice& notice);

  /// Forwards the notice to `forward_to`, and meanwhile applies it here if `applies`.
  Receipt deliver(const DeliverNotice& request, bool applies, const Cancel& cancel);
  Receipt deliver_to_branch(const DeliverNotice& request, std::span<const MemberId> branch,
                            const Cancel& cancel);
  void record_missed(const Notice& notice, std::span<const MemberId> ids);
  void send_missed();

  MemberList& members_;
  MemberDirectory& directory_;
  const Apply apply_;
  std::atomic<bool> stopping_ = false;
  const Cancel is_stopping_ = [this] { return stopping_.load(); };

  Mutex mutex_;
  ConditionVariable round_ended_;
  std::map<RelayKey, Relay> relays_ FL_GUARDED_BY(mutex_);
  std::map<MemberId, Missed> missed_ FL_GUARDED_BY(mutex_);

  PeriodicTask retry_ticker_;
};

}  // namespace feedline::cluster
