#pragma once

#include "base/async_mutex.h"
#include "cluster/notices/invalidation_sender.h"
#include "cluster/notices/notice_router.h"

namespace feedline::cluster {

/// Tells the subscribers of each topic which objects this member has changed there. Thread-safe.
class ChangeNotices {
 public:
  /// Stores an invalidation where the next holder of any lock finds it.
  using Post = std::function<Result<>(const Invalidation& invalidation, const Cancel& cancel)>;

  ChangeNotices(MemberList& members, MemberDirectory& directory, NoticeRouter& router);

  /// Call it once the peers and their subscriptions are known. Until then the changes wait.
  void start() { started_.set_value(true); }

  /// It doesn't block.
  void add(Invalidation::ChangedKey changed);

  /// Waits for `start`, and until all changes so far have been sent. Those that some member has not got are
  /// given to `post`.
  Result<> flush(const Post& post, const Cancel& cancel);

  /// The time since this member may last have changed something in the topic. Nothing if it never has.
  std::optional<Duration> last_change_age(const Topic& topic);

 private:
  struct ChangedTree {
    ChangedKeys folder;  // One key, for the folder that holds all changes of an origin.
    Instant time;
  };

  void send(const ChangedKeys& keys, const Cancel& cancel);

  MemberList& members_;
  MemberDirectory& directory_;
  NoticeRouter& router_;

  Promise<bool> started_;
  AsyncMutex posting_;  // Taken before mutex_.
  Mutex mutex_;
  std::map<std::string, ChangedTree> changed_ FL_GUARDED_BY(mutex_);  // By origin.
  ChangedKeys undelivered_ FL_GUARDED_BY(mutex_);

  InvalidationSender sender_;
};

}  // namespace feedline::cluster
