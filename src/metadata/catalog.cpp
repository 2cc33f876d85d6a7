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

/// A listing that is being fetched holds a page as text and as entries.
constexpr std::uint64_t kBytesOfFetchedPage = 512 * kKiB;
constexpr std::size_t kMinConcurrentListings = 48;

/// The ranges of one huge folder may take this share of the source's window.
constexpr std::size_t kRangeShare = 8;

/// When a file or a link clashes with a folder's name, it gets an escaped name. That name still finds it
/// after the clash is over. So a saved list of files stays valid, and `rm -r` can remove the folder before
/// the file.
Result<std::optional<ListingEntry>> find_in(const Listing& listing, const std::string& name) {
  std::optional<ListingEntry> entry = FL_TRY(listing.find(name));
  const std::optional<Escape> escape = escape_of(name);
  if (entry || (escape != Escape::file && escape != Escape::link)) {
    return entry;
  }
  entry = FL_TRY(listing.find(other_path_of(name, escape == Escape::link)));
  if (!entry || entry->kind != (escape == Escape::link ? EntryKind::link : EntryKind::file)) {
    return std::nullopt;
  }
  entry->name = name;
  return entry;
}

}  // namespace

Catalog::Catalog(Options options, RetryingSource& source, Scheduler& scheduler, ListingCache& cache)
    : options_(std::move(options)),
      source_(source),
      scheduler_(scheduler),
      cache_(cache),
      policy_(options_.ttl, *options_.clock),
      prober_(source) {
  if (options_.ttl >= kMinTtlToRefreshAhead && options_.ttl < kForever) {
    ticker_.emplace(kRefreshTick, [this] { refresh_due(); });
  }
}

Result<TimedListing> Catalog::list(const std::string& prefix, const Cancel& cancel) {
  FL_TRY(update_commit(cancel));
  const WallTime asked = now();
  for (;;) {
    TimedListing listed = last_listing(prefix);
    if (is_current(listed, asked)) {
      return listed;
    }
    listed = FL_TRY(await_refresh({.path = prefix}, {.asked = asked, .fallback = listed}, cancel));
    if (listed.listing) {
      return listed;
    }
  }
}

Result<Catalog::ResolvedName> Catalog::look_up(const std::string& prefix, const std::string& name,
                                               const Cancel& cancel, LookupMethod method) {
  if (!is_valid_name(name) || (escape_of(name) && !is_spelled_as_listed(prefix + name) &&
                               !is_spelled_as_listed(prefix + name + '/'))) {
    return ResolvedName{.valid_for = options_.ttl};
  }
  FL_TRY(update_commit(cancel));
  for (;;) {
    const TimedListing listed = FL_TRY(listing_with(prefix, name, method, cancel));
    Result<std::optional<ListingEntry>> entry = find_in(*listed.listing, name);
    if (!entry) {
      continue;  // The listing is damaged, and the cache has forgotten it.
    }
    // A `part` folder holds the rest of a name that is too long. No listing shows an empty one, but one that
    // this view has emptied or made must last until `rmdir`.
    if (!*entry && escape_of(name) == Escape::part && source_.stat(prefix + name + '/', cancel)) {
      entry = ListingEntry{.name = name, .kind = EntryKind::folder};
    }
    return ResolvedName{.entry = *std::move(entry), .valid_for = valid_for(listed.time), .time = listed.time};
  }
}

Result<TimedListing> Catalog::listing_with(const std::string& prefix, const std::string& name,
                                           LookupMethod method, const Cancel& cancel) {
  const WallTime asked = now();
  // In a file system, a probe would miss an empty folder, and the modes and times of the others.
  const bool prefers_listing =
      method == LookupMethod::listing || !options_.only_key.empty() || source_.writer().stores_attributes();
  bool must_probe = false;
  const auto gives_up = [&](const Refresh& refresh) {
    return must_probe = refresh.is_slow && now() - asked > kProbeAfter;
  };
  for (bool is_first_try = true;; is_first_try = false) {
    TimedListing last = last_listing(prefix);
    if (is_current(last, asked)) {
      record_hit(prefix, last);
      return last;
    }
    TimedListing probed = cache_.find_probe(listing_identity(), prefix, name);
    if (!prefers_listing && is_current(probed, asked)) {
      return probed;
    }
    if (is_first_try) {
      policy_.record_miss(prefix);
    }
    // A new listing erases the older probes, so an expired probe is newer than the listing.
    const bool is_probe_newer = probed.listing && (probed.time == WallTime() || probed.time >= last.time);
    RefreshWait wait{.asked = asked, .fallback = is_probe_newer ? probed : last};
    const std::uint64_t limit =
        prefers_listing ? kAllEntries : policy_.entry_limit(prefix, last.listing.get());
    const bool probes = must_probe || (limit == 0 && !refreshes_.find(prefix));
    if (!probes) {
      wait.gives_up = gives_up;
    }
    const Result<TimedListing> listed =
        await_refresh({.path = probes ? prefix + name : prefix,
                       .entry_limit = std::max(limit, ListingPolicy::kSmallFolderEntries)},
                      wait, cancel);
    if (!probes && failed_as(listed, ErrorKind::too_large)) {
      must_probe = true;
    } else if (!listed || listed->listing) {
      if (listed && !probes && listed->listing != probed.listing) {
        record_hit(prefix, *listed);
      }
      return listed;
    }
  }
}

/// Has a folder that is in use listed again shortly before its listing expires.
void Catalog::record_hit(const std::string& prefix, const TimedListing& listed) {
  if (!policy_.record_hit(prefix, listed) || !ticker_) {
    return;
  }
  const MutexLock lock(mutex_);
  const Duration lead = std::clamp(2 * longest_listing_, options_.ttl / kRefreshLeadShare, options_.ttl / 2);
  if (refresh_times_.size() < kMaxScheduledRefreshes) {
    refresh_times_[prefix] = listed.time + options_.ttl - lead;
  }
}

Result<> Catalog::for_each(const std::string& prefix, TimedListing listed, std::uint64_t after,
                           const EntryVisitor& visit, const Cancel& cancel) {
  for (Listing::Cursor cursor(*listed.listing, after);;) {
    const Result<bool> has_entry = cursor.advance();
    if (!has_entry) {
      listed = FL_TRY(list(prefix, cancel));
      cursor = Listing::Cursor(*listed.listing, after);
      continue;
    }
    if (!*has_entry) {
      return {};
    }
    after = cursor.position();
    if (ListingEntry entry = cursor.entry(); !FL_TRY(visit(entry, after))) {
      return {};
    }
  }
}

Result<ListingPage> Catalog::read_all(const std::string& prefix, TimedListing listed, const Cancel& cancel) {
  for (;;) {
    Result<ListingPage> all = listed.listing->read_all();
    if (all || !listed.listing->is_damaged()) {
      return all;
    }
    listed = FL_TRY(list(prefix, cancel));
  }
}

Result<std::vector<ListingEntry>> Catalog::files_starting_with(const std::string& prefix,
                                                               const std::string& start,
                                                               const Cancel& cancel) {
  TimedListing listed = last_listing(prefix);
  const bool is_small = listed.listing && listed.listing->size() <= ListingPolicy::kSmallFolderEntries;
  if (!is_small && !is_current(listed)) {
    std::optional<ListingPage> page =
        options_.only_key.empty()
            ? FL_TRY(list_names_starting_with(source_, prefix, start, kPageSize, cancel))
            : std::nullopt;
    listed = page ? TimedListing{.listing = std::make_shared<const Listing>(*std::move(page))}
                  : FL_TRY(list(prefix, cancel));
  }
  std::vector<ListingEntry> files;
  const auto add = [&](ListingEntry& entry, std::uint64_t) {
    if (entry.kind == EntryKind::file && entry.name.starts_with(start)) {
      files.push_back(std::move(entry));
    }
    return true;
  };
  FL_TRY(for_each(prefix, listed, 0, add, cancel));
  return files;
}

std::size_t Catalog::max_concurrent_listings() const {
  return std::max(cache_.memory_limit() / kBytesOfFetchedPage, kMinConcurrentListings);
}

Result<> Catalog::update_commit(const Cancel& cancel) {
  return options_.commits != nullptr ? options_.commits->update(cancel) : Result<>();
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

Result<TimedListing> Catalog::await_refresh(const RefreshRequest& request, const RefreshWait& wait,
                                            const Cancel& cancel) {
  std::optional<Stopwatch::Interval> waiting;
  if (options_.wait_stopwatch != nullptr) {
    waiting.emplace(*options_.wait_stopwatch);
  }
  const auto can_fall_back = [&] {
    return wait.fallback.listing && source_.congestion().in_outage(options_.outage_after);
  };
  const Cancel stop = [&] { return can_fall_back() || cancel(); };
  const std::shared_ptr<Refresh> refresh = request_refresh(request, stop);
  const auto result = refresh->result.wait([&] { return stop() || wait.gives_up(*refresh); });
  if (wait.fallback.listing && (result ? !*result && is_outage(result->error()) : can_fall_back())) {
    return wait.fallback;
  }
  if (!result) {
    return cancel() ? cancelled() : Result<TimedListing>();
  }
  // A listing that began before the caller asked may be too old. The caller checks that against the TTL.
  const TimedListing listed = FL_TRY(*result);
  return listed.time >= wait.asked || now() < wait.asked ? listed : TimedListing();
}

void Catalog::RefreshFlags::raise_entry_limit(std::uint64_t limit) {
  std::uint64_t present = entry_limit;
  while (present < limit && !entry_limit.compare_exchange_weak(present, limit)) {
  }
}

std::shared_ptr<Catalog::Refresh> Catalog::request_refresh(const RefreshRequest& request,
                                                           const Cancel& cancel) {
  const std::string& path = request.path;
  MutexLock lock(mutex_);
  auto [leader, refresh] = refreshes_.join(path);
  refresh->with_siblings = refresh->with_siblings || request.with_siblings;
  refresh->raise_entry_limit(request.entry_limit);
  if (!leader) {
    return refresh;
  }
  queued_refreshes_[path] = std::move(leader);
  lock.unlock();
  const auto job = [this, path] { run_refresh(path, take_queued_refresh(path)); };
  const bool is_submitted = scheduler_.try_submit(Priority::reader, 1, job) ||
                            (!cancel() && scheduler_.submit(Priority::reader, 1, job, cancel));
  // While this call waited for the scheduler, a prefetch may have run the refresh, and another may be queued.
  const bool is_refused = !is_submitted && refreshes_.find(path) == refresh;
  if (const RefreshLeader refused = is_refused ? take_queued_refresh(path) : nullptr) {
    refused->set_result(fail(ErrorKind::unavailable, "too many listings are waiting for the source"));
  }
  return refresh;
}

Catalog::RefreshLeader Catalog::take_queued_refresh(const std::string& path) {
  const MutexLock lock(mutex_);
  const auto queued = queued_refreshes_.extract(path);
  return queued ? std::move(queued.mapped()) : nullptr;
}

void Catalog::run_refresh(const std::string& path, RefreshLeader leader) {
  const std::size_t name_start = path.rfind('/') + 1;
  if (leader && name_start == path.size()) {
    run_listing(path, std::move(leader));
  } else if (leader) {
    leader->set_result(run_probe(path.substr(0, name_start), path.substr(name_start)));
  }
}

void Catalog::run_listing(const std::string& prefix, RefreshLeader leader) {
  const std::shared_ptr<Refresh> refresh = refreshes_.find(prefix);
  const WallTime start = now();
  const SourceIdentity identity = listing_identity();
  const ListingPeers::Response from_peer =
      shares_listings() ? list_from_peer(identity, prefix, *refresh) : ListingPeers::Response();
  const bool is_from_peer = from_peer.listed.listing || from_peer.is_over_limit;
  Result<TimedListing> listed =
      is_from_peer ? from_peer.listed : list_from_source(prefix, *refresh).transform([&](auto listing) {
        return TimedListing{.listing = std::move(listing), .time = start};
      });
  // If the branch has moved meanwhile, the listing may be of either commit, so its waiters ask again.
  if (identity != listing_identity()) {
    return;
  }
  const bool has_listing = listed && listed->listing;
  if (has_listing) {
    listed->listing = cache_.put(identity, prefix, *listed);
  } else if (failed_as(listed, ErrorKind::denied)) {
    cache_.erase(identity, prefix);
  }
  if (const MutexLock lock(mutex_); has_listing && refresh->is_slow) {
    longest_listing_ = std::max(longest_listing_, now() - start);
  } else if (failed_as(listed, ErrorKind::too_large)) {
    oversized_.try_emplace(prefix, start);
  }
  leader->set_result(listed);
  leader.reset();  // The waiters go on while the listing is sent to its owner.
  if (shares_listings() && has_listing && !is_from_peer) {
    options_.peers->put_listing(identity, prefix, *listed, scheduler_.stopping());
  }
}

Result<TimedListing> Catalog::run_probe(const std::string& prefix, const std::string& name) {
  const WallTime start = now();
  const SourceIdentity identity = listing_identity();
  policy_.record_probe();
  const Result<std::optional<ListingEntry>> entry = prober_.probe(prefix, name, scheduler_.stopping());
  if (identity != listing_identity()) {
    return TimedListing();
  }
  if (failed_as(entry, ErrorKind::denied)) {
    cache_.erase(identity, prefix);
  }
  ListingPage page;
  if (FL_TRY(entry)) {
    page.append(**entry);
  }
  TimedListing probed{.listing = std::make_shared<const Listing>(std::move(page)), .time = start};
  cache_.put_probe(identity, prefix, name, probed);
  return probed;
}

ListingPeers::Response Catalog::list_from_peer(const SourceIdentity& identity, const std::string& prefix,
                                               Refresh& refresh) {
  const WallTime start = now();
  if (refresh.with_siblings) {
    prefetch_sibling_listings(prefix);
    if (TimedListing last = last_listing(prefix); last.time >= start) {
      return {.listed = std::move(last)};
    }
  }
  // The call polls this while it waits, which tells lookups when the peer is slow.
  const Cancel cancel = [&] {
    refresh.is_slow = refresh.is_slow || now() - start > kProbeAfter;
    return scheduler_.stopping()();
  };
  const ListingPeers::Request request{.since = oldest_acceptable_time(prefix),
                                      .entry_limit = refresh.entry_limit};
  ListingPeers::Response response = options_.peers->get_listing(identity, prefix, request, cancel);
  if (response.is_over_limit) {
    policy_.record_larger_than(prefix, request.entry_limit);
  }
  return response;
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

ListingPeers::Response Catalog::list_for_peer(const std::string& prefix, const ListingPeers::Request& request,
                                              const Cancel& cancel) {
  const auto is_over_limit = [&] {
    const TimedListing last = last_listing(prefix);
    return request.entry_limit != kAllEntries &&
           (last.listing ? last.listing->size() > request.entry_limit
                         : policy_.is_larger_than(prefix, request.entry_limit));
  };
  const RefreshRequest refresh{
      .path = prefix,
      // A folder that was within the limit is listed whole, as it would be for a lookup here.
      .entry_limit = last_listing(prefix).listing ? kAllEntries : request.entry_limit,
      .with_siblings = request.with_siblings && lists_in_bulk()};
  // A refresh that is in flight may have begun too early or have a lower limit, but the one after it has not.
  for (int round = 0; round < 2 && !is_over_limit(); ++round) {
    const auto result = request_refresh(refresh, cancel)->result.wait(cancel);
    if (!result || !*result) {
      return {};
    }
    if ((*result)->listing && (*result)->time >= request.since) {
      return {.listed = **result};
    }
  }
  return {.is_over_limit = is_over_limit()};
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

Result<std::shared_ptr<const Listing>> Catalog::list_from_source(const std::string& prefix,
                                                                 Refresh& refresh) {
  if (is_known_oversized(prefix)) {
    return fail(ErrorKind::too_large, "the folder has too many entries to be listed");
  }
  if (!options_.only_key.empty()) {
    return std::make_shared<const Listing>(FL_TRY(list_only_key(prefix)));
  }
  std::atomic<std::uint64_t> last_limit = 0;
  FolderListOptions options{.files = &cache_.files(), .entry_limit = [&] {
                              refresh.is_slow = true;
                              return last_limit = refresh.entry_limit.load();
                            }};
  options.max_ranges = std::max(
      options.max_ranges, std::min(source_.congestion().window() / kRangeShare, max_concurrent_listings()));
  std::optional<Listing> listing = FL_TRY(list_folder(source_, prefix, options, scheduler_.stopping()));
  if (!listing) {
    policy_.record_larger_than(prefix, last_limit);
    return nullptr;
  }
  return std::make_shared<const Listing>(*std::move(listing));
}

Result<ListingPage> Catalog::list_only_key(const std::string& prefix) {
  const std::string folder(parent_prefix(options_.only_key));
  const std::string name = options_.only_key.substr(folder.size());
  // A name that is too long lies in folders of its own.
  const std::string path =
      escape_of(name) && is_valid_name(name) ? options_.only_key : folder + escape_name(name);
  if (!prefix.starts_with(folder) || !path.starts_with(prefix)) {
    return ListingPage();
  }
  ListingPage::Builder builder;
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
  auto [leader, refresh] = refreshes_.join(prefix);
  refresh->raise_entry_limit(kAllEntries);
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
  const Cancel& stopping = scheduler_.stopping();
  // The owner lists the siblings too, so each of them later costs only a request to that peer.
  const TimedListing from_peer =
      shares_listings()
          ? options_.peers
                ->get_listing(identity, first,
                              {.since = oldest_acceptable_time(first), .with_siblings = true}, stopping)
                .listed
          : TimedListing();
  const WallTime start = now();
  // After a failure each folder is listed by itself, which reports the cause.
  std::map<std::string, ListingPage> pages;
  if (!from_peer.listing) {
    pages = list_siblings(source_, first, stopping).value_or({});
  }
  // If the branch has moved meanwhile, the listings may be of either commit.
  if (identity != listing_identity()) {
    return;
  }
  if (from_peer.listing) {
    cache_.put(identity, first, from_peer);
  }
  for (auto& [prefix, page] : pages) {
    const TimedListing listed{.listing = std::make_shared<const Listing>(std::move(page)), .time = start};
    cache_.put(identity, prefix, listed);
    if (shares_listings()) {
      options_.peers->put_listing(identity, prefix, listed, stopping);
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
