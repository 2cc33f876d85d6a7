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
class Checkout final : public CommitSelector {
 public:
  /// `options` are those of the view's catalog, and `source` is the wrapper around `branch`.
  Checkout(BranchSource& branch, const Catalog::Options& options, RetryingSource& source,
           Scheduler& scheduler, ListingCache& listings);
  ~Checkout() override { stop_following(); }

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

  // These need mutex_.
  [[nodiscard]] bool can_move() const;
  void hold_until(Instant end);
  void save_hold();
  void end_hold();

  BranchSource& branch_;
  ListingCache& listings_;
  const SourceIdentity identity_;
  const Duration ttl_;
  Catalog head_;  // Caches the branch's head as the version of its one entry.

  Mutex mutex_;  // Guards all of the below but ticker_.
  std::string commit_;
  Instant head_valid_until_;
  std::optional<SourceIdentity> hold_key_;  // The hold's key in the listing cache, if the branch is followed.
  std::function<bool()> has_open_files_;
  bool is_held_ = false;
  Instant read_until_;
  Instant hold_saved_at_;
  std::uint64_t releases_ = 0;
  std::uint64_t releases_at_last_move_ = 0;

  std::optional<PeriodicTask> ticker_;
};

}  // namespace feedline
