#pragma once

#include <list>

#include "base/lru.h"
#include "base/thread_group.h"
#include "cluster/notices/notice_router.h"
#include "cluster/unsent/write_intents.h"
#include "metadata/listing_cache.h"

namespace feedline::cluster {

/// Connects this member's workspaces to those of the others. Thread-safe, and must outlive the workspaces.
class UnsentExchange {
 public:
  UnsentExchange(MemberList& members, MemberDirectory& directory, NoticeRouter& router,
                 ListingCache& listings);
  UnsentExchange(UnsentExchange&&) = delete;
  ~UnsentExchange() = default;

  std::unique_ptr<WorkspacePeers> peers_for(const std::string& origin, const std::string& root,
                                            bool write_back);

  /// All workspaces that have unsent changes are open. Until then, the peers' requests wait.
  void on_workspaces_resumed() { has_resumed_ = true; }

  /// Whether this member has intents that a subscriber of the topic needs.
  bool has_intents_in(const Topic& topic);

  /// These members have intents that this one gets only with their next renewal.
  void expect_intents_of(const std::vector<MemberId>& holders);

  void handle(const WriteIntents& intents);
  SendOutcome handle(const SendUnsent& request, const Cancel& cancel);

 private:
  class Peers;
  struct AttachedHolder {
    std::string origin;
    std::string root;
    UnsentHolder* holder = nullptr;
    unsigned calls = 0;
    std::atomic<bool> is_detaching = false;
  };
  using Holders = std::list<AttachedHolder>;

  static constexpr std::uint64_t kRememberedExpiries = 4096;

  WallTime next_time();
  void observe(WallTime time);
  void broadcast(const std::vector<UnsentFolder>& intents, const Cancel& cancel);
  Result<> call_holders(const SendUnsent& request, const Cancel& cancel);

  /// The members that have such an intent, or may have one that this member hasn't got yet.
  std::vector<PeerIntents::Holder> holders_of(const std::function<bool(const UnsentFolder&)>& matches);

  /// Repeats the request while it is pending. Fails if the member can't be reached.
  Result<SendOutcome> ask(MemberId holder, const SendUnsent& request, const Cancel& cancel);
  Result<bool> recall(const std::string& origin, const Recall& recall, const Cancel& cancel);
  void expire_listing(const std::string& origin, const SendOutcome::ChangedFolder& folder);
  Result<> wait_for_earlier(const std::string& origin, const EarlierChanges& changes,
                            bool ignores_lost_members, const Cancel& cancel);

  MemberList& members_;
  MemberDirectory& directory_;
  NoticeRouter& router_;
  ListingCache& listings_;
  OwnIntents own_;
  PeerIntents theirs_;
  std::atomic<bool> has_resumed_ = false;

  Mutex mutex_;
  ConditionVariable call_ended_;
  Holders holders_ FL_GUARDED_BY(mutex_);
  std::vector<UnsentFolder> broadcast_ FL_GUARDED_BY(mutex_);  // The last intents that were sent.
  bool has_broadcast_ FL_GUARDED_BY(mutex_) = false;
  std::map<MemberId, Instant> expected_until_ FL_GUARDED_BY(mutex_);
  WallTime last_time_ FL_GUARDED_BY(mutex_);
  Lru<Instant> expired_at_ FL_GUARDED_BY(mutex_){kRememberedExpiries};  // By origin and prefix.

  std::optional<PeriodicTask> renewer_;
};

}  // namespace feedline::cluster
