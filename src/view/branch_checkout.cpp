#include "view/branch_checkout.h"

namespace feedline {
namespace {

/// Readers have paused when they have read nothing for the time to live, within these bounds. Between two
/// files a loader may copy weights to a GPU or wait for other ranks, which takes seconds and not minutes.
constexpr Duration kShortestPause = 5s;
constexpr Duration kLongestPause = 60s;
constexpr Duration kPauseCheckInterval = 500ms;

/// A saved hold is renewed while the hold lasts. One that is older than its lifetime comes from a daemon that
/// was stopped, and not from a worker that is being replaced.
constexpr Duration kHoldRenewalInterval = 1min;
constexpr Duration kHoldLifetime = 15min;
constexpr const char* kHeldCommitName = "commit";

Catalog::Options options_for_head(Catalog::Options options) {
  options.only_key = BranchSource::kHeadKey;
  return options;
}

}  // namespace

BranchCheckout::BranchCheckout(BranchSource& branch, const Catalog::Options& options, RetryingSource& source,
                               Scheduler& scheduler, ListingCache& listings, const std::string& commit)
    : branch_(branch),
      listings_(listings),
      clock_(*options.clock),
      identity_(options.identity),
      ttl_(options.ttl),
      is_fixed_(!commit.empty()),
      head_(options_for_head(options), source, scheduler, listings),
      commit_(commit) {
  branch_.check_out(commit);
}

void BranchCheckout::follow(const std::string& name, std::function<bool()> has_open_files) {
  if (is_fixed_) {
    return;
  }
  // The origin differs from the source's, so that expiring the source's listings leaves the hold alone.
  const SourceIdentity hold_key{.origin = "held+" + identity_.origin,
                                .principal = identity_.principal + ' ' + name};
  const TimedListing saved = listings_.find(hold_key, "");
  const bool is_recent = saved.listing && clock_.wall_now() - saved.time < kHoldLifetime;
  {
    const MutexLock lock(mutex_);
    hold_key_ = hold_key;
    has_open_files_ = std::move(has_open_files);
    if (const auto held =
            is_recent ? saved.listing->find(kHeldCommitName).value_or(std::nullopt) : std::nullopt) {
      commit_ = held->version;
      branch_.check_out(commit_);
      hold_until(clock_.now() + (has_open_files_ ? 0s : ttl_));
    }
  }
  pause_checker_.emplace(kPauseCheckInterval, [this] { check_for_pause(); });
}

void BranchCheckout::stop_following() {
  pause_checker_.reset();
  const MutexLock lock(mutex_);
  end_hold();
  hold_key_.reset();
}

void BranchCheckout::record_read() {
  const MutexLock lock(mutex_);
  hold_until(clock_.now());
}

void BranchCheckout::release() {
  const MutexLock lock(mutex_);
  ++releases_;
  end_hold();
}

Result<> BranchCheckout::update(const Cancel& cancel) {
  MutexLock lock(mutex_);
  if (can_move()) {
    const std::uint64_t releases = releases_;
    lock.unlock();
    const Catalog::ResolvedName head = FL_TRY(head_.look_up("", BranchSource::kHeadKey, cancel));
    if (!head.entry) {
      return fail(ErrorKind::failed, "the branch has no commit");
    }
    lock.lock();
    // A reader may have begun meanwhile.
    if (can_move()) {
      commit_ = head.entry->version;
      branch_.check_out(commit_);
      head_valid_until_ = clock_.now() + head.valid_for;
      releases_at_last_move_ = releases;
    }
  }
  if (!has_open_files_) {
    hold_until(clock_.now() + ttl_);
  }
  return {};
}

std::string BranchCheckout::commit() {
  const MutexLock lock(mutex_);
  return commit_;
}

Duration BranchCheckout::valid_for() {
  const MutexLock lock(mutex_);
  return can_move() ? head_valid_until_ - clock_.now() : kForever;
}

void BranchCheckout::check_for_pause() {
  const auto has_paused = [&] FL_REQUIRES(mutex_) {
    return is_held_ && clock_.now() - read_until_ > std::clamp(ttl_, kShortestPause, kLongestPause);
  };
  MutexLock lock(mutex_);
  if (has_paused()) {
    // The kernel reads an open file from its page cache or by passthrough, with no request.
    const std::function<bool()> has_open_files = has_open_files_;
    lock.unlock();
    const bool is_open = has_open_files && has_open_files();
    lock.lock();
    if (is_open) {
      hold_until(clock_.now());
    } else if (has_paused()) {
      end_hold();
    }
  }
  if (is_held_ && clock_.now() - hold_saved_at_ > kHoldRenewalInterval) {
    save_hold();
  }
}

bool BranchCheckout::can_move() const {
  return commit_.empty() || (hold_key_ && !is_held_);
}

void BranchCheckout::hold_until(Instant end) {
  read_until_ = std::max(read_until_, end);
  // After a release, readers of the old commit must not hold it again.
  if (hold_key_ && !is_held_ && !commit_.empty() && releases_at_last_move_ == releases_) {
    is_held_ = true;
    save_hold();
  }
}

void BranchCheckout::save_hold() {
  ListingPage::Builder builder;
  builder.add_object(kHeldCommitName, {.version = commit_});
  const auto listing = std::make_shared<const Listing>(std::move(builder).finish(""));
  listings_.put(*hold_key_, "", {.listing = listing, .time = clock_.wall_now()});
  listings_.flush();
  hold_saved_at_ = clock_.now();
}

void BranchCheckout::end_hold() {
  if (std::exchange(is_held_, false)) {
    listings_.erase(*hold_key_, "");
  }
}

}  // namespace feedline
