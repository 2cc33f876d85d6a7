// Chooses the commit that a view shows of a branch. The files of a model belong together, so all of a view's
// folders are listed at one commit, and the view moves to the branch's head only while nobody reads.
//
// The first read holds the commit, and a pause in the reads releases it. The hold is saved in the listing
// cache, so that a worker which takes over in the middle of a load continues with the same commit.
#pragma once

#include "base/mutex.h"
#include "metadata/catalog.h"
#include "sources/branch_source.h"

namespace feedline {

/// Thread-safe. The scheduler must be stopped before this is destroyed.
class BranchCheckout final : public CommitSelector {
 public:
  /// `options` are those of the view's catalog, and `source` is the wrapper around `branch`. A `commit` that
  /// is not empty is shown for good.
  BranchCheckout(BranchSource& branch, const Catalog::Options& options, RetryingSource& source,
                 Scheduler& scheduler, ListingCache& listings, const std::string& commit = "");
  ~BranchCheckout() override { stop_following(); }

  /// Lets the view move with the branch. Without this call the view stays at its first commit, as a preload
  /// or a volume's build needs. `name` must be unique to the view's user, and the same in the next worker.
  ///
  /// A caller that gives `has_open_files` must call `record_read` at each open and each close. Without that
  /// function, a name counts as being read for as long as the caller may cache it.
  void follow(const std::string& name, std::function<bool()> has_open_files = {});
  void stop_following();

  void record_read();

  /// Lets the next `update` move to the head, also while there are readers.
  void release();

  Result<> update(const Cancel& cancel) override;
  std::string commit() override;
  Duration valid_for() override;

 private:
  void check_for_pause();

  [[nodiscard]] bool can_move() const FL_REQUIRES(mutex_);
  void hold_until(Instant end) FL_REQUIRES(mutex_);
  void save_hold() FL_REQUIRES(mutex_);
  void end_hold() FL_REQUIRES(mutex_);

  BranchSource& branch_;
  ListingCache& listings_;
  const Clock& clock_;
  const SourceIdentity identity_;
  const Duration ttl_;
  const bool is_fixed_;
  Catalog head_;  // Caches the branch's head as the version of its one entry.

  Mutex mutex_;
  std::string commit_ FL_GUARDED_BY(mutex_);
  Instant head_valid_until_ FL_GUARDED_BY(mutex_);
  // The hold's key in the listing cache. Nothing unless the branch is followed.
  std::optional<SourceIdentity> hold_key_ FL_GUARDED_BY(mutex_);
  std::function<bool()> has_open_files_ FL_GUARDED_BY(mutex_);
  bool is_held_ FL_GUARDED_BY(mutex_) = false;
  Instant read_until_ FL_GUARDED_BY(mutex_);
  Instant hold_saved_at_ FL_GUARDED_BY(mutex_);
  std::uint64_t releases_ FL_GUARDED_BY(mutex_) = 0;
  std::uint64_t releases_at_last_move_ FL_GUARDED_BY(mutex_) = 0;

  std::optional<PeriodicTask> pause_checker_;
};

}  // namespace feedline
