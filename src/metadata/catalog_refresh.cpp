// The part of Catalog that lists a folder or probes a name, by the source or a peer.
#include "core/object.h"
#include "metadata/catalog.h"
#include "metadata/folder_lister.h"
#include "sources/escaped_names.h"

namespace feedline {
namespace {

/// The ranges of one huge folder may take this share of the source's window.
constexpr std::size_t kRangeShare = 8;

}  // namespace

Result<TimedListing> Catalog::await_refresh(const RefreshRequest& request, const RefreshWait& wait,
                                            const Cancel& cancel) {
  std::optional<Stopwatch::Interval> waiting;
  if (options_.wait_stopwatch != nullptr && wait.is_for_reader) {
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
    options_.peers->put_listings(identity, {{prefix, *listed}}, scheduler_.stopping());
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
                                      .entry_limit = refresh.entry_limit,
                                      .known = last_listing(prefix).listing};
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
             : std::max({not_before_.load(), last.time, changed, now() - (options_.ttl / 2)}) + 1ns;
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

}  // namespace feedline
