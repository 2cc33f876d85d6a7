#include "cache/catalog/catalog.h"

#include "cache/catalog/lister.h"
#include "cache/object.h"
#include "sources/escaped_names.h"

namespace feedline {
namespace {

/// A lookup waits this long for a folder of many pages, and then asks about its own name.
constexpr Duration kProbeAfter = 300ms;

/// How often a listing that is kept through an outage is looked at again.
constexpr Duration kOutageValidity = 1s;

/// A folder in use is listed again when this share of its time to live is left.
constexpr int kLeadShare = 5;

/// Below this, listing ahead would be listing all the time.
constexpr Duration kMinTtlToRefreshAhead = 2s;
constexpr Duration kRefreshTick = 200ms;
constexpr std::size_t kMaxFoldersKeptCurrent = 100'000;

/// The name that a clash gave to a file or a link still finds it when the clash is over. So a list of files
/// stays good, and `rm -r` can remove a folder before the file that had its name.
std::optional<Entry> find_in(const Listing& listing, const std::string& name) {
  std::optional<Entry> entry = listing.find(name);
  const std::optional<Escape> escape = escape_of(name);
  if (entry || (escape != Escape::file && escape != Escape::link)) {
    return entry;
  }
  entry = listing.find(other_path_of(name, escape == Escape::link));
  if (!entry || entry->kind != (escape == Escape::link ? Kind::link : Kind::file)) {
    return std::nullopt;
  }
  entry->name = name;
  return entry;
}

}  // namespace

Catalog::Catalog(Options options, ResilientSource& source, Scheduler& scheduler, ListingCache& cache)
    : options_(std::move(options)), source_(source), scheduler_(scheduler), cache_(cache) {
  if (options_.ttl >= kMinTtlToRefreshAhead && options_.ttl < kForever) {
    ticker_.emplace(kRefreshTick, [this] { refresh_due(); });
  }
}

Result<Listed> Catalog::list(const std::string& prefix, const Cancel& cancel) {
  return FL_TRY(await(prefix, [](const Refresh&) { return false; }, cancel)).value_or(Listed());
}

Result<Catalog::Found> Catalog::look_up(const std::string& prefix, const std::string& name,
                                        const Cancel& cancel) {
  if (!is_valid_name(name) || (escape_of(name) && !is_spelled_as_listed(prefix + name) &&
                               !is_spelled_as_listed(prefix + name + '/'))) {
    return Found{.valid_for = options_.ttl};
  }
  const WallTime asked = WallClock::now();
  const Result<std::optional<Listed>> listed = await(
      prefix,
      [&](const Refresh& refresh) { return refresh.is_long && WallClock::now() - asked > kProbeAfter; },
      cancel);
  if (listed && *listed) {
    keep_current(prefix);
    std::optional<Entry> entry = find_in(*(*listed)->listing, name);
    // No listing shows an empty `part` folder, but one that this view has emptied or made must last until
    // `rmdir`.
    if (!entry && escape_of(name) == Escape::part && source_.stat(prefix + name + '/', cancel)) {
      entry = {.name = name, .kind = Kind::folder};
    }
    return Found{.entry = std::move(entry), .valid_for = valid_for((*listed)->time), .time = (*listed)->time};
  }
  if (!listed && listed.error().kind != ErrorKind::too_large) {
    return std::unexpected(listed.error());
  }
  return Found{
      .entry = FL_TRY(probe(source_, prefix, name, cancel)), .valid_for = valid_for(asked), .time = asked};
}

Identity Catalog::listing_identity() const {
  const std::string commit = options_.commits != nullptr ? options_.commits->commit() : "";
  return {
      .origin = options_.identity.origin,
      .principal = options_.identity.principal + options_.only_key + (commit.empty() ? "" : '@' + commit)};
}

Duration Catalog::valid_for(WallTime time) const {
  Duration left = time == WallTime() ? 0s : options_.ttl - std::max(WallClock::now() - time, Duration(0));
  if (options_.commits != nullptr) {
    left = std::min(left, options_.commits->valid_for());
  }
  if (left > 0s) {
    return left;
  }
  return source_.health().in_outage(options_.outage_after) ? std::min(kOutageValidity, options_.ttl) : 0s;
}

bool Catalog::is_current(const Listed& listed, WallTime asked) const {
  return listed.listing && listed.time > options_.not_before && asked - listed.time <= options_.ttl &&
         listed.time <= WallClock::now();
}

Result<std::optional<Listed>> Catalog::await(const std::string& prefix, const Impatience& impatient,
                                             const Cancel& cancel) {
  if (options_.commits != nullptr) {
    FL_TRY(options_.commits->update(cancel));
  }
  const WallTime asked = WallClock::now();
  for (;;) {
    Listed last = last_listing(prefix);
    if (is_current(last, asked)) {
      return last;
    }
    std::optional<Stopwatch::Lap> waiting;
    if (options_.waits != nullptr) {
      waiting.emplace(*options_.waits);
    }
    const auto can_fall_back = [&] {
      return last.listing && source_.health().in_outage(options_.outage_after);
    };
    const Cancel stop = [&] { return can_fall_back() || cancel(); };
    const std::shared_ptr<Refresh> refresh = request(prefix, stop);
    const auto outcome = refresh->outcome.wait([&] { return stop() || impatient(*refresh); });
    if (last.listing && (outcome ? !*outcome && is_outage(outcome->error()) : can_fall_back())) {
      return last;
    }
    if (!outcome && cancel()) {
      return cancelled();
    }
    if (!outcome && impatient(*refresh)) {
      return std::nullopt;
    }
    // One that began before the question may be too old, which the next round finds out.
    Listed listed = outcome ? FL_TRY(*outcome) : Listed();
    if (listed.listing && (listed.time >= asked || WallClock::now() < asked)) {
      return listed;
    }
  }
}

std::shared_ptr<Catalog::Refresh> Catalog::request(const std::string& prefix, const Cancel& cancel,
                                                   bool with_siblings) {
  std::shared_ptr<Refresh> refresh;
  {
    const MutexLock lock(mutex_);
    std::shared_ptr<Refresh>& slot = refreshes_[prefix];
    refresh = slot = slot ? slot : std::make_shared<Refresh>();
    refresh->with_siblings = refresh->with_siblings || with_siblings;
    if (refresh->claimed || std::exchange(refresh->urgent, true)) {
      return refresh;
    }
  }
  const auto job = [this, prefix, refresh] { run(prefix, refresh); };
  if (!scheduler_.try_submit(Priority::reader, 1, job) &&
      (cancel() || !scheduler_.submit(Priority::reader, 1, job, cancel))) {
    const MutexLock lock(mutex_);
    if (!std::exchange(refresh->claimed, true)) {
      refreshes_.erase(prefix);
      refresh->outcome.keep(fail(ErrorKind::unavailable, "too many listings are waiting for the source"));
    }
  }
  return refresh;
}

void Catalog::run(const std::string& prefix, const std::shared_ptr<Refresh>& refresh) {
  {
    const MutexLock lock(mutex_);
    if (std::exchange(refresh->claimed, true)) {
      return;
    }
  }
  const WallTime start = WallClock::now();
  const Identity identity = listing_identity();
  const Listed found = shares_listings() ? find_elsewhere(identity, prefix, *refresh) : Listed();
  const Result<Listed> listed =
      found.listing ? found : ask_source(prefix, *refresh).transform([&](Listing listing) {
        return Listed{.listing = std::make_shared<const Listing>(std::move(listing)), .time = start};
      });
  // If the branch has moved meanwhile, the listing may be of either commit, so its waiters ask again.
  const bool has_moved = identity != listing_identity();
  if (listed && !has_moved) {
    cache_.put(identity, prefix, *listed);
  } else if (!listed && listed.error().kind == ErrorKind::denied) {
    cache_.erase(identity, prefix);
  }
  {
    const MutexLock lock(mutex_);
    refreshes_.erase(prefix);
    if (listed && refresh->is_long) {
      longest_listing_ = std::max(longest_listing_, WallClock::now() - start);
    } else if (!listed && listed.error().kind == ErrorKind::too_large) {
      oversized_.try_emplace(prefix, start);
    }
  }
  refresh->outcome.keep(has_moved ? Listed() : listed);
  if (shares_listings() && listed && !found.listing && !has_moved) {
    options_.peers->put_listing(identity, prefix, *listed, scheduler_.stopping());
  }
}

Listed Catalog::find_elsewhere(const Identity& identity, const std::string& prefix, Refresh& refresh) {
  const WallTime start = WallClock::now();
  if (refresh.with_siblings) {
    list_siblings_ahead(prefix);
    if (Listed last = last_listing(prefix); last.time >= start) {
      return last;
    }
  }
  return options_.peers->get_listing(
      identity, prefix, wanted_since(prefix), ListingPeers::Siblings::skip, [&] {
        refresh.is_long = refresh.is_long || WallClock::now() - start > kProbeAfter;
        return scheduler_.stopping()();
      });
}

/// A peer's listing has to be newer than the last one here, and than any change that is known here. It also
/// has to last for half of the time to live.
WallTime Catalog::wanted_since(const std::string& prefix) {
  const Listed last = last_listing(prefix);
  const WallTime changed = cache_.last_change(options_.identity.origin, prefix);
  const bool was_expired_long_ago = last.listing && last.time == WallTime() && changed == WallTime();
  const WallTime now = WallClock::now();
  return was_expired_long_ago
             ? now
             : std::max({options_.not_before, last.time, changed, now - (options_.ttl / 2)}) + 1ns;
}

Listed Catalog::list_since(const std::string& prefix, WallTime since, bool with_siblings,
                           const Cancel& cancel) {
  // One that is under way may have begun too early, but the next has not.
  for (int round = 0; round < 2; ++round) {
    const auto outcome = request(prefix, cancel, with_siblings && lists_in_bulk())->outcome.wait(cancel);
    if (!outcome || !*outcome) {
      break;
    }
    if ((*outcome)->time >= since) {
      return **outcome;
    }
  }
  return {};
}

/// Finding that out takes thousands of requests, so it counts for as long as a listing would.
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

Result<Listing> Catalog::ask_source(const std::string& prefix, Refresh& refresh) {
  if (is_known_oversized(prefix)) {
    return fail(ErrorKind::too_large, "the folder has more than the limit of {} entries", kMaxFolderEntries);
  }
  if (options_.only_key.empty()) {
    return list_folder(source_, prefix, [&] { refresh.is_long = true; }, scheduler_.stopping());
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
    builder.add_as_named({.name = rest.substr(0, rest.find('/')), .kind = Kind::folder});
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
  std::shared_ptr<Refresh> refresh;
  {
    const MutexLock lock(mutex_);
    std::shared_ptr<Refresh>& slot = refreshes_[prefix];
    refresh = slot = slot ? slot : std::make_shared<Refresh>();
  }
  run(prefix, refresh);
}

Listed Catalog::list_ahead(const std::string& prefix) {
  if (Listed last = last_listing(prefix); is_current(last)) {
    return last;
  }
  refresh_now(prefix);
  return last_listing(prefix);
}

void Catalog::list_siblings_ahead(const std::string& first) {
  const Identity identity = listing_identity();
  // The owner then has the siblings too, and each costs no more than a question.
  const Listed found =
      shares_listings() ? options_.peers->get_listing(identity, first, wanted_since(first),
                                                      ListingPeers::Siblings::list_too, scheduler_.stopping())
                        : Listed();
  if (found.listing) {
    cache_.put(identity, first, found);
    return;
  }
  const WallTime start = WallClock::now();
  // After a failure each folder is listed by itself, which reports the cause.
  for (auto& [prefix, listing] : list_siblings(source_, first, scheduler_.stopping()).value_or({})) {
    const Listed listed{.listing = std::make_shared<const Listing>(std::move(listing)), .time = start};
    cache_.put(identity, prefix, listed);
    if (shares_listings()) {
      options_.peers->put_listing(identity, prefix, listed, scheduler_.stopping());
    }
  }
}

void Catalog::relist(const std::string& prefix) {
  if (const MutexLock lock(mutex_); refreshes_.contains(prefix)) {
    return;
  }
  std::ignore = scheduler_.try_submit(Priority::read_ahead, 1, [this, prefix] { refresh_now(prefix); });
}

void Catalog::assume_empty(const std::string& prefix) {
  cache_.put(
      listing_identity(), prefix,
      {.listing = std::make_shared<const Listing>(), .time = last_listing(parent_prefix(prefix)).time});
}

void Catalog::keep_current(std::string_view prefix) {
  if (!ticker_) {
    return;
  }
  if (const MutexLock lock(mutex_); due_.size() >= kMaxFoldersKeptCurrent || due_.contains(prefix)) {
    return;
  }
  const WallTime listed = last_listing(prefix).time;
  const MutexLock lock(mutex_);
  const Duration lead = std::clamp(2 * longest_listing_, options_.ttl / kLeadShare, options_.ttl / 2);
  due_.emplace(prefix, listed + options_.ttl - lead);
}

void Catalog::refresh_due() {
  const WallTime now = WallClock::now();
  const MutexLock lock(mutex_);
  std::erase_if(due_, [&](const auto& folder) {
    const auto& [prefix, due] = folder;
    return due <= now && scheduler_.try_submit(Priority::read_ahead, 1, [this, prefix] {
      // Another mount of the source may just have done it.
      if (valid_for(last_listing(prefix).time) <= options_.ttl / 2) {
        refresh_now(prefix);
      }
    });
  });
}

}  // namespace feedline
