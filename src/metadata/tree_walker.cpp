#include "metadata/tree_walker.h"

#include <algorithm>

namespace feedline {
namespace {

constexpr std::uint64_t kCreditPerVisit = 32;

/// Bounds what is listed in vain when a walk ends early.
constexpr std::uint64_t kMaxCredit = 1024;

/// After a pause this long, the next visit counts as a new walk, which starts without credit.
constexpr Duration kWalkPause = 2s;

/// Until their size is known, only this many siblings are listed one by one. The rest may share requests.
constexpr std::uint64_t kMaxUnsampled = 48;

constexpr std::size_t kMaxWaiting = 500'000;
constexpr std::uint64_t kMaxRemembered = 65'536;

/// Siblings are listed in one request once kSamples of them suggest that at least kMinBatch fit half a page.
constexpr std::uint64_t kMinBatch = 8;
constexpr std::uint64_t kSamples = 8;

}  // namespace

TreeWalker::TreeWalker(Catalog& catalog, Scheduler& scheduler)
    : catalog_(catalog), scheduler_(scheduler), discovered_(kMaxRemembered) {}

Result<TimedListing> TreeWalker::visit(const std::string& prefix, const Cancel& cancel) {
  earn_credit();
  spend_credit();
  Result<TimedListing> listed = catalog_.list(prefix, cancel);
  if (listed) {
    discover(prefix, *listed->listing);
    spend_credit();
  }
  const MutexLock lock(mutex_);
  --visiting_;
  last_visit_ = SteadyClock::now();
  return listed;
}

Result<TimedListing> TreeWalker::visit_after(const std::string& prefix, std::uint64_t position,
                                             const Cancel& cancel) {
  const TimedListing last = position > 0 ? catalog_.last_listing(prefix) : TimedListing();
  return last.listing ? last : visit(prefix, cancel);
}

Result<ListingPage> TreeWalker::visit_and_read(const std::string& prefix, const Cancel& cancel) {
  return catalog_.read_all(prefix, FL_TRY(visit(prefix, cancel)), cancel);
}

Result<> TreeWalker::walk_all(const std::vector<std::string>& prefixes, const Visitor& visitor,
                              const OnError& on_error, const Cancel& cancel, Purpose purpose) {
  const unsigned is_whole = purpose == Purpose::whole_tree ? 1 : 0;
  MutexLock lock(mutex_);
  whole_walks_ += is_whole;
  has_whole_walk_begun_ = has_whole_walk_begun_ || is_whole != 0;
  lock.unlock();
  if (prefixes.size() > 1) {
    add_to_frontier(prefixes);
  }
  Result<> walked = walk_folders(prefixes, visitor, on_error, cancel);
  lock.lock();
  whole_walks_ -= is_whole;
  return walked;
}

Result<> TreeWalker::walk_folders(std::vector<std::string> prefixes, const Visitor& visitor,
                                  const OnError& on_error, const Cancel& cancel) {
  std::ranges::reverse(prefixes);
  for (std::vector<WalkedFolder> path = {{.read_until = std::nullopt, .subfolders = std::move(prefixes)}};
       !path.empty();) {
    WalkedFolder& folder = path.back();
    if (!folder.subfolders.empty()) {
      WalkedFolder next{.prefix = std::move(folder.subfolders.back())};
      folder.subfolders.pop_back();
      path.push_back(std::move(next));
    } else if (!folder.read_until) {
      path.pop_back();
    } else if (cancel()) {
      return cancelled();
    } else {
      FL_TRY(read_more(folder, visitor, on_error, cancel));
    }
  }
  return {};
}

Result<> TreeWalker::read_more(WalkedFolder& folder, const Visitor& visitor, const OnError& on_error,
                               const Cancel& cancel) {
  const std::uint64_t after = *std::exchange(folder.read_until, std::nullopt);
  Result<> visited;
  const auto take = [&](const ListingEntry& entry, std::uint64_t position) {
    if (entry.kind != EntryKind::folder) {
      visited = visitor(folder.prefix, entry);
      return visited.has_value();
    }
    folder.subfolders.push_back(folder.prefix + entry.name + '/');
    if (folder.subfolders.size() == kMaxWaiting) {
      folder.read_until = position;
    }
    return !folder.read_until;
  };
  const Result<> read = visit_after(folder.prefix, after, cancel).and_then([&](TimedListing listed) {
    return catalog_.for_each(folder.prefix, std::move(listed), after, take, cancel);
  });
  FL_TRY(visited);
  // They are walked in the order in which they are prefetched.
  std::ranges::sort(folder.subfolders, std::greater());
  return read ? read : on_error(with_context(printable(folder.prefix))(read.error()));
}

void TreeWalker::earn_credit() {
  const MutexLock lock(mutex_);
  if (visiting_++ == 0 && SteadyClock::now() - last_visit_ > kWalkPause) {
    // The frontier stays, since this may be a slow walk that goes on.
    visits_ = 0;
    credit_ = 0;
    discovered_.erase_prefix("");
  }
  if (++visits_ > 1) {
    credit_ = std::min(credit_ + kCreditPerVisit, kMaxCredit);
  }
  if (std::exchange(has_whole_walk_begun_, false)) {
    credit_ = kMaxCredit;
  }
}

void TreeWalker::discover(const std::string& prefix, const Listing& listing) {
  if (listing.folders() == 0) {
    return;
  }
  {
    const MutexLock lock(mutex_);
    if (discovered_.find(prefix) != nullptr) {
      return;
    }
    discovered_.put(prefix, true);
  }
  std::vector<std::string> subfolders;
  const std::size_t count = std::min(listing.folders(), kMaxWaiting);
  for (Listing::Cursor cursor(listing); subfolders.size() < count && cursor.advance().value_or(false);) {
    if (cursor.kind() == EntryKind::folder) {
      subfolders.push_back(format_text("{}{}/", prefix, cursor.name()));
    }
  }
  add_to_frontier(std::move(subfolders));
}

void TreeWalker::add_to_frontier(std::vector<std::string> prefixes) {
  if (prefixes.empty()) {
    return;
  }
  prefixes.resize(std::min(prefixes.size(), kMaxWaiting));
  auto siblings = std::make_shared<Siblings>(std::move(prefixes));
  std::ranges::sort(siblings->waiting, std::greater());
  const MutexLock lock(mutex_);
  waiting_ += siblings->waiting.size();
  frontier_.push_back(std::move(siblings));
  while (waiting_ > kMaxWaiting) {
    waiting_ -= frontier_.front()->waiting.size();
    frontier_.pop_front();
  }
}

void TreeWalker::spend_credit() {
  const MutexLock lock(mutex_);
  // The objects that a walk has found fill the scheduler's queue, and its next listings must not wait behind
  // them.
  const Priority priority = whole_walks_ > 0 ? Priority::reader : Priority::readahead;
  while (credit_ > 0 && running_ < catalog_.max_concurrent_listings() && !frontier_.empty()) {
    const std::shared_ptr<Siblings> siblings = frontier_.back();
    if (catalog_.lists_in_bulk() && siblings->listed < kSamples && siblings->started >= kMaxUnsampled) {
      return;
    }
    std::vector<std::string>& waiting = siblings->waiting;
    const std::uint64_t fit = (kPageSize / 2) * siblings->listed / (siblings->entries + 1);
    const bool together = catalog_.lists_in_bulk() && siblings->listed >= kSamples && fit >= kMinBatch;
    const std::size_t count = together ? std::min(fit, waiting.size()) : 1;
    std::vector<std::string> batch(waiting.rbegin(), waiting.rbegin() + static_cast<std::ptrdiff_t>(count));
    if (!scheduler_.try_submit(
            priority, 1, [this, siblings, batch = std::move(batch)] { prefetch_batch(siblings, batch); })) {
      return;
    }
    waiting.resize(waiting.size() - count);
    waiting_ -= count;
    siblings->started += count;
    --credit_;
    ++running_;
    if (waiting.empty()) {
      frontier_.pop_back();
    }
  }
}

void TreeWalker::prefetch_batch(const std::shared_ptr<Siblings>& siblings,
                                const std::vector<std::string>& batch) {
  const auto is_listed = [&](const std::string& prefix) {
    return catalog_.is_current(catalog_.last_listing(prefix));
  };
  if (batch.size() > 1 && !std::ranges::all_of(batch, is_listed)) {
    catalog_.prefetch_sibling_listings(batch.front());
  }
  // Folders that the page didn't reach are large after all, so they are queued to be listed one by one.
  auto rest = std::make_shared<Siblings>();
  rest->entries = kMaxWaiting * kPageSize;
  std::uint64_t entries = 0;
  for (const std::string& prefix : batch) {
    if (batch.size() > 1 && !is_listed(prefix)) {
      rest->waiting.push_back(prefix);
      entries += kPageSize;
    } else if (const TimedListing listed = catalog_.prefetch_listing(prefix); listed.listing) {
      entries += listed.listing->size();
      discover(prefix, *listed.listing);
    }
  }
  {
    const MutexLock lock(mutex_);
    --running_;
    siblings->listed += batch.size();
    siblings->entries += entries;
    waiting_ += rest->waiting.size();
    if (!rest->waiting.empty()) {
      frontier_.push_back(std::move(rest));
    }
  }
  spend_credit();
}

}  // namespace feedline
