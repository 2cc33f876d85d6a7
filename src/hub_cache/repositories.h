#pragma once

#include "base/async_mutex.h"
#include "base/expiring_map.h"
#include "view/view.h"

namespace feedline::hub_cache {

/// The repositories of the Hub, as one identity sees them. What that identity may not read is absent.
/// Thread-safe.
///
/// Cached bytes belong to the origin of a revision, such as OWNER/NAME@main. So a snapshot is read through a
/// branch or tag that names its commit. It then shares its bytes with hf://OWNER/NAME, and with the branch's
/// later commits.
class Repositories {
 public:
  /// Opens a view of `address`. It stays at `commit` unless that is empty.
  using OpenView = std::function<Result<std::shared_ptr<View>>(
      const SourceAddress& address, const SourceIdentity& identity, const std::string& commit)>;

  /// A commit, and the revision through which it is read.
  struct Snapshot {
    std::string revision;  ///< Escaped.
    std::shared_ptr<View> view;
  };

  /// `hub` is the identity of the whole Hub.
  Repositories(Cache& cache, SourceIdentity hub, OpenView open_view);

  /// Makes each branch stay at its commit while a repository has readers, as BranchCheckout describes. Call
  /// it before the first use.
  void follow(std::string name, std::function<bool(const std::string& repository)> has_open_files);

  /// False only if the Hub denies it. It doesn't wait for the end of an outage.
  Result<bool> may_exist(const std::string& repository, const Cancel& cancel);

  /// The commit of a branch or a tag, or empty.
  Result<std::string> resolve_ref(const std::string& repository, const std::string& ref,
                                  const Cancel& cancel);

  /// Whether `folder` is the start of a ref whose name has slashes.
  Result<bool> has_refs_in(const std::string& repository, const std::string& folder, const Cancel& cancel);

  /// A client has seen the ref at another commit, so the next `resolve_ref` asks the Hub.
  void refresh_ref(const std::string& repository, const std::string& ref);

  /// It needs no request if this machine has listed the commit before.
  Result<std::optional<Snapshot>> find_snapshot(const std::string& repository, const std::string& commit,
                                                const Cancel& cancel);
  Result<std::shared_ptr<View>> open_snapshot(const std::string& repository, const std::string& revision,
                                              const std::string& commit);

  /// Adds to `recently_loaded`.
  void record_load(const std::string& repository, const std::string& revision);

  /// The revisions that jobs have loaded, here and in the cluster, the latest first.
  std::vector<SourceAddress> recently_loaded(const Cancel& cancel);
  [[nodiscard]] SourceIdentity identity_of(const SourceAddress& address) const;

 private:
  Result<std::shared_ptr<View>> view_of_ref(const std::string& repository, const std::string& revision);

  /// The revision under which this machine has the most of the commit. Nothing if it has not even a listing.
  Result<std::optional<Snapshot>> find_cached(const std::string& repository, const std::string& commit);

  /// A branch or tag that is at the commit, or else the commit itself.
  Result<std::string> ask_for_revision(const std::string& repository, const std::string& commit,
                                       const Cancel& cancel);

  /// Runs `ask` unless it has just given no result for `question`. Only a temporary error is returned.
  Result<std::string> unless_absent(const std::string& question,
                                    const std::function<Result<std::string>()>& ask);

  Cache& cache_;
  const SourceIdentity hub_;
  const replay::RecordingKey history_key_;
  const OpenView open_view_;
  std::string follower_;
  std::function<bool(const std::string& repository)> has_open_files_;
  ExpiringMap<bool> absent_;

  struct RefView {
    std::string revision;
    std::shared_ptr<View> view;
  };

  AsyncMutex mutex_;        // Dropping a view waits for its jobs.
  Lru<RefView> ref_views_;  // By REPOSITORY@REVISION.
  ThreadGroup sharing_;
};

}  // namespace feedline::hub_cache
