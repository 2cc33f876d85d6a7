// A catalog's lookups and prefetches. catalog_refresh.cpp has the jobs that get its listings.
#include "metadata/catalog.h"

#include "core/object.h"
#include "metadata/folder_lister.h"
#include "sources/escaped_names.h"

namespace feedline {
namespace {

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
      prober_(source),
      not_before_(options_.not_before) {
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
  const bool prefers_listing = method == LookupMethod::listing || !options_.only_key.empty() ||
                               source_.writer().traits().stores_attributes;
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
    RefreshWait wait{.asked = asked,
                     .fallback = is_probe_newer ? probed : last,
                     .is_for_reader = method != LookupMethod::prefetch};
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
  return listed.listing && listed.time > not_before_.load() && asked - listed.time <= options_.ttl &&
         listed.time <= now();
}

TimedListing Catalog::prefetch_listing(const std::string& prefix) {
  if (TimedListing last = last_listing(prefix); is_current(last)) {
    return last;
  }
  refresh_now(prefix);
  return last_listing(prefix);
}

void Catalog::renew_if_old(const std::string& prefix) {
  const TimedListing last = last_listing(prefix);
  if (is_current(last) && now() - last.time > options_.ttl / 2 &&
      last.listing->size() <= ListingPolicy::kSmallFolderEntries) {
    refresh_now(prefix);
  }
}

void Catalog::prefetch_sibling_listings(const std::string& first) {
  const SourceIdentity identity = listing_identity();
  const Cancel& stopping = scheduler_.stopping();
  // The owner lists the siblings too, so each of them later costs only a request to that peer.
  const TimedListing from_peer = shares_listings()
                                     ? options_.peers
                                           ->get_listing(identity, first,
                                                         {.since = oldest_acceptable_time(first),
                                                          .with_siblings = true,
                                                          .known = last_listing(first).listing},
                                                         stopping)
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
  ListingPeers::Listings listings;
  for (auto& [prefix, page] : pages) {
    const TimedListing listed{.listing = std::make_shared<const Listing>(std::move(page)), .time = start};
    cache_.put(identity, prefix, listed);
    listings.emplace_back(prefix, listed);
  }
  if (shares_listings()) {
    options_.peers->put_listings(identity, listings, stopping);
  }
}

void Catalog::relist(const std::string& prefix) {
  if (!refreshes_.find(prefix)) {
    std::ignore = scheduler_.try_submit(Priority::readahead, 1, [this, prefix] { refresh_now(prefix); });
  }
}

void Catalog::expire_before(WallTime time) {
  WallTime present = not_before_;
  while (present < time && !not_before_.compare_exchange_weak(present, time)) {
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
