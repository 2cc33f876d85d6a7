#include "metadata/catalog.h"

#include "core/object.h"
#include "metadata/folder_lister.h"
#include "sources/escaped_names.h"

namespace feedline {
namespace {

/// A lookup waits this long for the listing of a folder with many pages, and then probes for its own name.
constexpr Duration kProbeAfter = 300ms;

/// During an outage, an expired listing is valid for this long at a time.
constexpr Duration kOutageValidity = 1s;

/// A folder in use is listed again when a fifth of its TTL is left.
constexpr int kRefreshLeadShare = 5;

/// With a shorter TTL, refreshing ahead of expiry would mean listing all the time.
constexpr Duration kMinTtlToRefreshAhead = 2s;
constexpr Duration kRefreshTick = 200ms;
constexpr std::size_t kMaxScheduledRefreshes = 100'000;

/// When a file or a link clashes with a folder's name, it gets an escaped name. That name still finds it
/// after the clash is over. So a saved list of files stays valid, and `rm -r` can remove the folder before
/// the file.
std::optional<ListingEntry> find_in(const Listing& listing, const std::string& name) {
  std::optional<ListingEntry> entry = listing.find(name);
  const std::optional<Escape> escape = escape_of(name);
  if (entry || (escape != Escape::file && escape != Escape::link)) {
    return entry;
  }
  entry = listing.find(other_path_of(name, escape == Escape::link));
  if (!entry || entry->kind != (escape == Escape::link ? EntryKind::link : EntryKind::file)) {
    return std::nullopt;
  }
  entry->name = name;
  return entry;
}

}  // namespace

Catalog::Catalog(Options options, RetryingSource& source, Scheduler& scheduler, ListingCache& cache)
    : options_(std::move(options)), source_(source), scheduler_(scheduler), cache_(cache) {
  if (options_.ttl >= kMinTtlToRefreshAhead && options_.ttl < kForever) {
    ticker_.emplace(kRefreshTick, [this] { refresh_due(); });
  }
}

Result<TimedListing> Catalog::list(const std::string& prefix, const Cancel& cancel) {
  return FL_TRY(await_listing(prefix, [](const Refresh&) { return false; }, cancel)).value_or(TimedListing());
}

Result<Catalog::ResolvedName> Catalog::look_up(const std::string& prefix, const std::string& name,
                                               const Cancel& cancel) {
  if (!is_valid_name(name) || (escape_of(name) && !is_spelled_as_listed(prefix + name) &&
                               !is_spelled_as_listed(prefix + name + '/'))) {
    return ResolvedName{.valid_for = options_.ttl};
  }
  const WallTime asked = now();
  const auto is_slow = [&](const Refresh& refresh) { return refresh.is_slow && now() - asked > kProbeAfter; };
  const Result<std::optional<TimedListing>> listed = await_listing(prefix, is_slow, cancel);
  if (listed && *listed) {
    schedule_refresh(prefix);
    std::optional<ListingEntry> entry = find_in(*(*listed)->listing, name);
    // A `part` folder holds the rest of a name that is too long. No listing shows an empty one, but one that
    // this view has emptied or made must last until `rmdir`.
    if (!entry && escape_of(name) == Escape::part && source_.stat(prefix + name + '/', cancel)) {
      entry = {.name = name, .kind = EntryKind::folder};
    }
    return ResolvedName{
        .entry = std::move(entry), .valid_for = valid_for((*listed)->time), .time = (*listed)->time};
  }
  if (!listed && listed.error().kind != ErrorKind::too_large) {
    return std::unexpected(listed.error());
  }
  return ResolvedName{.entry = FL_TRY(probe_entry(source_, prefix, name, cancel)),
                      .valid_for = valid_for(asked),
                      .time = asked};
}

SourceIdentity Catalog::listing_identity() const {
  const std::string commit = options_.commits != nullptr ? options_.commits->commit() : "";
  return {
      .origin = options_.identity.origin,
      .principal = options_.identity.principal + options_.only_key + (commit.empty() ? "" : '@' + commit)};
}

Duration Catalog::valid_for(WallTime time) const {
  Duration left = time == WallTime() ? 0s : options_.ttl - std::max(now() - time, Duration(0));
  if (options_.commits != nullptr) {
    left = std::min(left, options_.commits->valid_for());
  }
  if (left > 0s) {
    return left;
  }
  return source_.congestion().in_outage(options_.outage_after) ? std::min(kOutageValidity, options_.ttl) : 0s;
}

bool Catalog::is_current(const TimedListing& listed, WallTime asked) const {
  return listed.listing && listed.time > options_.not_before && asked - listed.time <= options_.ttl &&
         listed.time <= now();
}

Result<std::optional<TimedListing>> Catalog::await_listing(const std::string& prefix,
                                                           const GiveUpCondition& gives_up,
                                                           const Cancel& cancel) {
  if (options_.commits != nullptr) {
    FL_TRY(options_.commits->update(cancel));
  }
  const WallTime asked = now();
  for (;;) {
    TimedListing last = last_listing(prefix);
    if (is_current(last, asked)) {
      return last;
    }
    std::optional<Stopwatch::Interval> waiting;
    if (options_.wait_stopwatch != nullptr) {
      waiting.emplace(*options_.wait_stopwatch);
    }
    const auto can_fall_back = [&] {
      return last.listing && source_.congestion().in_outage(options_.outage_after);
    };
    const Cancel stop = [&] { return can_fall_back() || cancel(); };
    const std::shared_ptr<Refresh> refresh = request_refresh(prefix, stop);
    const auto result = refresh->result.wait([&] { return stop() || gives_up(*refresh); });
    if (last.listing && (result ? !*result && is_outage(result->error()) : can_fall_back())) {
      return last;
    }
    if (!result && cancel()) {
      return cancelled();
    }
    if (!result && gives_up(*refresh)) {
      return std::nullopt;
    }
    // A listing that began before this call may be too old. The next iteration checks that against the TTL.
    TimedListing listed = result ? FL_TRY(*result) : TimedListing();
    if (listed.listing && (listed.time >= asked || now() < asked)) {
      return listed;
    }
  }
}

std::shared_ptr<Catalog::Refresh> Catalog::request_refresh(const std::string& prefix, const Cancel& cancel,
                                                           bool with_siblings) {
  MutexLock lock(mutex_);
  auto [leader, refresh] = refreshes_.join(prefix);
  refresh->with_siblings = refresh->with_siblings || with_siblings;
  if (!leader) {
    return refresh;
  }
  queued_refreshes_[prefix] = std::move(leader);
  lock.unlock();
  const auto job = [this, prefix] { run_refresh(prefix, take_queued_refresh(prefix)); };
  const bool is_submitted = scheduler_.try_submit(Priority::reader, 1, job) ||
                            (!cancel() && scheduler_.submit(Priority::reader, 1, job, cancel));
  // While this call waited for the scheduler, a prefetch may have run the refresh, and another may be queued.
  const bool is_refused = !is_submitted && refreshes_.find(prefix) == refresh;
  if (const RefreshLeader refused = is_refused ? take_queued_refresh(prefix) : nullptr) {
    refused->set_result(fail(ErrorKind::unavailable, "too many listings are waiting for the source"));
  }
  return refresh;
}

Catalog::RefreshLeader Catalog::take_queued_refresh(const std::string& prefix) {
  const MutexLock lock(mutex_);
  const auto queued = queued_refreshes_.extract(prefix);
  return queued ? std::move(queued.mapped()) : nullptr;
}

void Catalog::run_refresh(const std::string& prefix, RefreshLeader leader) {
  if (!leader) {
    return;
  }
  const std::shared_ptr<Refresh> refresh = refreshes_.find(prefix);
  const WallTime start = now();
  const SourceIdentity identity = listing_identity();
  const TimedListing from_peer =
      shares_listings() ? list_from_peer(identity, prefix, *refresh) : TimedListing();
  const Result<TimedListing> listed =
      from_peer.listing ? from_peer : list_from_source(prefix, *refresh).transform([&](Listing listing) {
        return TimedListing{.listing = std::make_shared<const Listing>(std::move(listing)), .time = start};
      });
  // If the branch has moved meanwhile, the listing may be of either commit, so its waiters ask again.
  const bool has_moved = identity != listing_identity();
  if (listed && !has_moved) {
    cache_.put(identity, prefix, *listed);
  } else if (failed_as(listed, ErrorKind::denied)) {
    cache_.erase(identity, prefix);
  }
  if (const MutexLock lock(mutex_); listed && refresh->is_slow) {
    longest_listing_ = std::max(longest_listing_, now() - start);
  } else if (failed_as(listed, ErrorKind::too_large)) {
    oversized_.try_emplace(prefix, start);
  }
  leader->set_result(has_moved ? TimedListing() : listed);
  leader.reset();  // The waiters go on while the listing is sent to its owner.
  if (shares_listings() && listed && !from_peer.listing && !has_moved) {
    options_.peers->put_listing(identity, prefix, *listed, scheduler_.stopping());
  }
}

TimedListing Catalog::list_from_peer(const SourceIdentity& identity, const std::string& prefix,
                                     Refresh& refresh) {
  const WallTime start = now();
  if (refresh.with_siblings) {
    prefetch_sibling_listings(prefix);
    if (TimedListing last = last_listing(prefix); last.time >= start) {
      return last;
    }
  }
  // The call polls this while it waits, which tells lookups when the peer is slow.
  const Cancel cancel = [&] {
    refresh.is_slow = refresh.is_slow || now() - start > kProbeAfter;
    return scheduler_.stopping()();
  };
  return options_.peers->get_listing(identity, prefix, oldest_acceptable_time(prefix),
                                     ListingPeers::Siblings::skip, cancel);
}

/// A peer's listing has to be newer than the cached one, and than any change that is known here. It also has
/// to have half of its TTL left.
WallTime Catalog::oldest_acceptable_time(const std::string& prefix) {
  const TimedListing last = last_listing(prefix);
  const WallTime changed = cache_.last_change(options_.identity.origin, prefix);
  // If the listing has expired and the time of that is forgotten, only a new listing is safe.
  const bool was_expired_long_ago = last.listing && last.time == WallTime() && changed == WallTime();
  return was_expired_long_ago
             ? now()
             : std::max({options_.not_before, last.time, changed, now() - (options_.ttl / 2)}) + 1ns;
}

TimedListing Catalog::list_since(const std::string& prefix, WallTime since, bool with_siblings,
                                 const Cancel& cancel) {
  // A refresh that is in flight may have begun before `since`, but the one after it has not.
  for (int round = 0; round < 2; ++round) {
    const auto result =
        request_refresh(prefix, cancel, with_siblings && lists_in_bulk())->result.wait(cancel);
    if (!result || !*result) {
      break;
    }
    if ((*result)->time >= since) {
      return **result;
    }
  }
  return {};
}

/// It takes thousands of requests to find that a folder is too large, so the result is cached for as long as
/// a listing would be.
bool Catalog::is_known_oversized(const std::string& prefix) {
  const MutexLock lock(mutex_);
  const auto known = oversized_.find(prefix);
  if (known == oversized_.end()) {
    return false;
  }
  if (valid_for(known->second) > 0s && known->second > cache_.last_change(options_.identity.origin, prefix)) {
    return true;
  }
  oversized_.erase(known);
  return false;
}

Result<Listing> Catalog::list_from_source(const std::string& prefix, Refresh& refresh) {
  if (is_known_oversized(prefix)) {
    return fail(ErrorKind::too_large, "the folder has more than the limit of {} entries", kMaxFolderEntries);
  }
  if (options_.only_key.empty()) {
    return list_folder(source_, prefix, [&] { refresh.is_slow = true; }, scheduler_.stopping());
  }
  return list_only_key(prefix);
}

Result<Listing> Catalog::list_only_key(const std::string& prefix) {
  const std::string folder(parent_prefix(options_.only_key));
  const std::string name = options_.only_key.substr(folder.size());
  // A name that is too long lies in folders of its own.
  const std::string path =
      escape_of(name) && is_valid_name(name) ? options_.only_key : folder + escape_name(name);
  if (!prefix.starts_with(folder) || !path.starts_with(prefix)) {
    return Listing();
  }
  Listing::Builder builder;
  const Result<ObjectInfo> object = source_.stat(path, scheduler_.stopping());
  const std::string rest = path.substr(prefix.size());
  if (object && rest.contains('/')) {
    builder.add_as_named({.name = rest.substr(0, rest.find('/')), .kind = EntryKind::folder});
  } else if (object && escape_of(rest)) {
    builder.add_as_named(entry_for(rest, *object));
  } else if (object) {
    builder.add_object(rest, *object);
  } else if (object.error().kind != ErrorKind::not_found) {
    return std::unexpected(object.error());
  }
  // The name is escaped already, so the listing is finished like that of an ordinary folder.
  return std::move(builder).finish("");
}

void Catalog::refresh_now(const std::string& prefix) {
  RefreshLeader leader = refreshes_.join(prefix).leader;
  run_refresh(prefix, leader ? std::move(leader) : take_queued_refresh(prefix));
}

TimedListing Catalog::prefetch_listing(const std::string& prefix) {
  if (TimedListing last = last_listing(prefix); is_current(last)) {
    return last;
  }
  refresh_now(prefix);
  return last_listing(prefix);
}

void Catalog::prefetch_sibling_listings(const std::string& first) {
  const SourceIdentity identity = listing_identity();
  // The owner lists the siblings too, so each of them later costs only a request to that peer.
  const TimedListing from_peer =
      shares_listings() ? options_.peers->get_listing(identity, first, oldest_acceptable_time(first),
                                                      ListingPeers::Siblings::list_too, scheduler_.stopping())
                        : TimedListing();
  if (from_peer.listing) {
    cache_.put(identity, first, from_peer);
    return;
  }
  const WallTime start = now();
  // After a failure each folder is listed by itself, which reports the cause.
  for (auto& [prefix, listing] : list_siblings(source_, first, scheduler_.stopping()).value_or({})) {
    const TimedListing listed{.listing = std::make_shared<const Listing>(std::move(listing)), .time = start};
    cache_.put(identity, prefix, listed);
    if (shares_listings()) {
      options_.peers->put_listing(identity, prefix, listed, scheduler_.stopping());
    }
  }
}

void Catalog::relist(const std::string& prefix) {
  if (!refreshes_.find(prefix)) {
    std::ignore = scheduler_.try_submit(Priority::readahead, 1, [this, prefix] { refresh_now(prefix); });
  }
}

void Catalog::assume_empty(const std::string& prefix) {
  cache_.put(
      listing_identity(), prefix,
      {.listing = std::make_shared<const Listing>(), .time = last_listing(parent_prefix(prefix)).time});
}

void Catalog::schedule_refresh(std::string_view prefix) {
  if (!ticker_) {
    return;
  }
  if (const MutexLock lock(mutex_);
      refresh_times_.size() >= kMaxScheduledRefreshes || refresh_times_.contains(prefix)) {
    return;
  }
  const WallTime listed = last_listing(prefix).time;
  const MutexLock lock(mutex_);
  const Duration lead = std::clamp(2 * longest_listing_, options_.ttl / kRefreshLeadShare, options_.ttl / 2);
  refresh_times_.emplace(prefix, listed + options_.ttl - lead);
}

void Catalog::refresh_due() {
  const WallTime tick = now();
  const MutexLock lock(mutex_);
  std::erase_if(refresh_times_, [&](const auto& folder) {
    const auto& [prefix, due] = folder;
    return due <= tick && scheduler_.try_submit(Priority::readahead, 1, [this, prefix] {
      // Another mount of the source may just have done it.
      if (valid_for(last_listing(prefix).time) <= options_.ttl / 2) {
        refresh_now(prefix);
      }
    });
  });
}

}  // namespace feedline
