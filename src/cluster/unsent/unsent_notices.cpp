#include "cluster/unsent/unsent_notices.h"

#include <algorithm>
#include <ranges>
#include <set>

namespace feedline::cluster {
namespace {

/// Past this many folders, notices stand for trees, so that filling many new folders takes few broadcasts.
constexpr std::size_t kMaxNotices = 32;

/// A lost member's notice is kept for this long, for the markers that may have to follow its changes.
constexpr Duration kLostNoticeLife = 24h;

std::size_t depth_of(const UnsentFolder& folder) {
  return std::ranges::count(folder.prefix, '/');
}

}  // namespace

std::vector<UnsentFolder> summary_of(const std::vector<UnsentFolder>& folders) {
  std::set notices(folders.begin(), folders.end());
  const std::size_t deepest = folders.empty() ? 0 : depth_of(std::ranges::max(folders, {}, depth_of));
  for (std::size_t depth = deepest; depth > 0 && notices.size() > kMaxNotices; --depth) {
    for (UnsentFolder notice : std::exchange(notices, {})) {
      if (depth_of(notice) == depth) {
        notice.prefix = parent_prefix(auto(notice.prefix));
        notice.is_tree = true;
      }
      notices.insert(std::move(notice));
    }
  }
  return {notices.begin(), notices.end()};
}

void OwnNotices::add(const UnsentFolder& folder) {
  const MutexLock lock(mutex_);
  ++folders_[folder].unsent;
  const bool is_covered = std::ranges::any_of(published_, [&](const UnsentFolder& notice) {
    return notice.is_write_back == folder.is_write_back && covers(notice, folder.origin, folder.prefix);
  });
  uncovered_ += is_covered ? 0 : 1;
}

void OwnNotices::remove(const UnsentFolder& folder, std::uint64_t changes) {
  const MutexLock lock(mutex_);
  Activity& activity = folders_[folder];
  activity.unsent -= changes;
  activity.last_sent = clock_.now();
}

void OwnNotices::publish(const Cancel& cancel) {
  MutexLock lock(mutex_);
  const std::uint64_t wanted = uncovered_;
  if (covered_ >= wanted) {
    return;
  }
  lock.unlock();
  if (broadcasting_.lock(cancel)) {
    const std::unique_lock broadcasting(broadcasting_, std::adopt_lock);
    lock.lock();
    const bool is_needed = covered_ < wanted;
    lock.unlock();
    if (is_needed) {
      broadcast(never_cancel);  // Other requests count on it too.
    }
  }
}

void OwnNotices::renew(Duration linger, const Cancel& cancel) {
  const std::scoped_lock broadcasting(broadcasting_);
  MutexLock lock(mutex_);
  const Instant oldest = clock_.now() - linger;
  std::erase_if(folders_, [&](const auto& folder) {
    return folder.second.unsent == 0 && folder.second.last_sent <= oldest;
  });
  const bool is_needed = has_any_ || !folders_.empty();
  lock.unlock();
  if (is_needed) {
    broadcast(cancel);
  }
}

void OwnNotices::broadcast(const Cancel& cancel) {
  MutexLock lock(mutex_);
  const std::uint64_t uncovered = uncovered_;
  std::vector<UnsentFolder> notices =
      summary_of(folders_ | std::views::keys | std::ranges::to<std::vector>());
  std::erase_if(published_,
                [&](const UnsentFolder& notice) { return !std::ranges::contains(notices, notice); });
  has_any_ = !notices.empty();
  lock.unlock();
  broadcast_(notices, cancel);
  lock.lock();
  published_ = std::move(notices);
  covered_ = uncovered;
}

std::vector<SendOutcome::ChangedFolder> OwnNotices::changed_lately(const std::string& origin,
                                                                   const Recall& recall) {
  const std::string prefix(recall.scope == Recall::Scope::name ? parent_prefix(recall.path) : recall.path);
  const UnsentFolder wanted{
      .origin = origin, .prefix = prefix, .is_tree = recall.scope == Recall::Scope::tree};
  std::vector<SendOutcome::ChangedFolder> changed;
  const MutexLock lock(mutex_);
  for (auto folder = folders_.lower_bound({.origin = origin, .prefix = prefix});
       folder != folders_.end() && covers(wanted, folder->first.origin, folder->first.prefix); ++folder) {
    if (const std::optional<Instant> last_sent = folder->second.last_sent) {
      changed.push_back({.prefix = folder->first.prefix, .age = clock_.now() - *last_sent});
    }
  }
  return changed;
}

void PeerNotices::set(MemberId holder, std::vector<UnsentFolder> folders) {
  const MutexLock lock(mutex_);
  const Instant now = clock_.now();
  notices_[holder] = {.folders = std::move(folders), .renewed = now};
  std::erase_if(notices_, [&](const auto& notice) {
    return notice.second.folders.empty() || now - notice.second.renewed > kLostNoticeLife;
  });
}

std::vector<PeerNotices::Holder> PeerNotices::find(const std::function<bool(const UnsentFolder&)>& matches) {
  std::vector<Holder> holders;
  const MutexLock lock(mutex_);
  for (const auto& [id, notice] : notices_) {
    if (std::ranges::any_of(notice.folders, matches)) {
      const Duration overdue = clock_.now() - notice.renewed - kNoticeLease;
      holders.push_back(
          {.id = id, .lapsed_at = overdue > 0s ? std::optional(WallClock::now() - overdue) : std::nullopt});
    }
  }
  return holders;
}

}  // namespace feedline::cluster
