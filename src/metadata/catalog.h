// This folder knows which names a source has. A Listing is one folder's entries, in pages, and the
// ListingCache holds the listings of all sources. A Catalog, below, gives the names of one source as one
// identity sees them, no older than a time to live (TTL). Its ListingPolicy decides whether a lookup lists
// the folder, or has the NameProber ask for the one name. TreeWalker prefetches listings for those who walk a
// tree.
//
// A caller that needs a listing or a probe waits for a job of the scheduler, and never makes the request
// itself. That lets many readers share one request, and in an outage they can fall back on the last result
// while the job goes on.
#pragma once

#include <atomic>
#include <map>
#include <memory>

#include "base/mutex.h"
#include "base/single_flight.h"
#include "base/stopwatch.h"
#include "core/scheduler.h"
#include "metadata/listing_peers.h"
#include "metadata/name_prober.h"
#include "sources/retry/retrying_source.h"

namespace feedline {

/// Chooses the commit that is shown of a source whose branch can move. Thread-safe.
class CommitSelector {
 public:
  virtual ~CommitSelector() = default;

  /// Called before names are shown, and may move to another commit.
  virtual Result<> update(const Cancel& cancel) = 0;

  /// The commit that the source lists now. Empty before the first `update`.
  virtual std::string commit() = 0;

  /// How long the names of that commit may be cached.
  virtual Duration valid_for() = 0;
};

/// Thread-safe. The scheduler must be stopped before this is destroyed.
class Catalog {
 public:
  struct Options {
    SourceIdentity identity;
    Duration ttl = kForever;
    WallTime not_before;   ///< Older listings don't count, whatever the time to live.
    std::string only_key;  ///< If not empty, its folder shows this object alone, and needs no right to list.

    /// Once the source has been silent for this long, expired listings are served.
    Duration outage_after = CongestionControl::kOutageAfter;

    ListingPeers* peers = nullptr;        ///< The members with which it shares listings, if any.
    Stopwatch* wait_stopwatch = nullptr;  ///< If not null, it runs while a caller waits for a listing.
    CommitSelector* commits = nullptr;    ///< If not null, listings are cached and shared by commit.
    const Clock* clock = &real_clock();
  };

  struct ResolvedName {
    std::optional<ListingEntry> entry;
    Duration valid_for;
    WallTime time;  ///< The result reflects the source at this time or later.
  };

  Catalog(Options options, RetryingSource& source, Scheduler& scheduler, ListingCache& cache);

  /// With `listing`, a lookup lists its folder however large that is, and probes only while it waits.
  /// `prefetch` is like `cheapest`, but no reader is waiting for it.
  enum class LookupMethod : std::uint8_t { cheapest, listing, prefetch };

  /// Receives an entry and its position, and returns whether to go on.
  using EntryVisitor = std::function<Result<bool>(ListingEntry& entry, std::uint64_t position)>;

  /// A folder is named by its prefix. One that doesn't exist is empty.
  Result<TimedListing> list(const std::string& prefix, const Cancel& cancel);
  Result<ResolvedName> look_up(const std::string& prefix, const std::string& name, const Cancel& cancel,
                               LookupMethod method = LookupMethod::cheapest);

  // These two read `listed`, a listing of the folder. If it turns out damaged, they go on in a new one.

  /// Visits the entries that come after the position `after`.
  Result<> for_each(const std::string& prefix, TimedListing listed, std::uint64_t after,
                    const EntryVisitor& visit, const Cancel& cancel);
  Result<ListingPage> read_all(const std::string& prefix, TimedListing listed, const Cancel& cancel);

  /// For a prefetch: the folder's files whose names begin with `start`, perhaps from an expired listing. It
  /// doesn't list a large folder if the source can list those names alone.
  Result<std::vector<ListingEntry>> files_starting_with(const std::string& prefix, const std::string& start,
                                                        const Cancel& cancel);

  /// The cached listing, of any age, or none.
  TimedListing last_listing(std::string_view prefix) { return cache_.find(listing_identity(), prefix, this); }

  /// This view has changed the folder in the source, so the machine's other views must list it again.
  void record_write(std::string_view prefix) { cache_.record_write(options_.identity.origin, prefix, this); }

  /// How much longer what was listed at `time` may be shown.
  [[nodiscard]] Duration valid_for(WallTime time) const;
  [[nodiscard]] bool is_current(const TimedListing& listed) const { return is_current(listed, now()); }

  /// Lists a folder that nobody waits for yet, on this thread, unless its listing is current or already being
  /// fetched.
  TimedListing prefetch_listing(const std::string& prefix);

  /// A reader will soon need the folder. So if its listing is small and past half of its TTL, it is listed
  /// again on this thread.
  void renew_if_old(const std::string& prefix);

  /// Prefetches the listings of `first` and of as many following siblings as one request covers.
  void prefetch_sibling_listings(const std::string& first);
  [[nodiscard]] bool lists_in_bulk() const {
    return source_.lists_in_bulk() && !source_.may_have_real_folders();
  }

  [[nodiscard]] bool shares_listings() const { return options_.peers != nullptr; }

  /// How many folders may be listed in advance at once.
  [[nodiscard]] std::size_t max_concurrent_listings() const;

  /// Lists a folder for a peer. After a failure the response has no listing.
  ListingPeers::Response list_for_peer(const std::string& prefix, const ListingPeers::Request& request,
                                       const Cancel& cancel);

  /// Lists a folder again in the background, however new its listing is.
  void relist(const std::string& prefix);

  /// Raises `Options::not_before`.
  void expire_before(WallTime time);

  /// Caches an empty listing, because the parent's listing has shown that there is no such folder.
  void assume_empty(const std::string& prefix);

 private:
  /// A lookup waits this long for the listing of a folder with many pages, and then probes for its own name.
  static constexpr Duration kProbeAfter = 300ms;

  /// What the callers that wait for one listing share with the job that makes it.
  struct RefreshFlags {
    std::atomic<bool> is_slow = false;           // The folder has several pages, or the peer takes long.
    std::atomic<bool> with_siblings = false;     // A peer is going to ask for the following folders too.
    std::atomic<std::uint64_t> entry_limit = 0;  // The highest that a caller has asked for.

    void raise_entry_limit(std::uint64_t limit);
  };

  /// A refresh lists a folder, or probes one name. It is known by its path: a prefix, or a prefix and a name.
  /// Its result has no listing if it was abandoned or its branch has moved, and its callers then ask again.
  using Refreshes = SingleFlight<Result<TimedListing>, RefreshFlags>;
  using Refresh = Refreshes::Pending;
  using RefreshLeader = std::unique_ptr<Refreshes::Leader>;

  struct RefreshRequest {
    std::string path;
    std::uint64_t entry_limit = kAllEntries;
    bool with_siblings = false;
  };

  struct RefreshWait {
    WallTime asked;
    TimedListing fallback;  // For an outage.
    bool is_for_reader = true;
    std::function<bool(const Refresh&)> gives_up = [](const Refresh&) { return false; };
  };

  [[nodiscard]] WallTime now() const { return options_.clock->wall_now(); }
  [[nodiscard]] bool is_current(const TimedListing& listed, WallTime asked) const;

  /// The identity under which listings are cached now. It includes the commit, if there is one.
  [[nodiscard]] SourceIdentity listing_identity() const;

  Result<> update_commit(const Cancel& cancel);

  /// The folder's listing, or the result of a probe for `name`.
  Result<TimedListing> listing_with(const std::string& prefix, const std::string& name, LookupMethod method,
                                    const Cancel& cancel);
  void record_hit(const std::string& prefix, const TimedListing& listed);

  /// Returns no listing if the caller has to look in the cache and ask again.
  Result<TimedListing> await_refresh(const RefreshRequest& request, const RefreshWait& wait,
                                     const Cancel& cancel);

  /// Joins the path's refresh, or queues a new one with a reader's priority.
  std::shared_ptr<Refresh> request_refresh(const RefreshRequest& request, const Cancel& cancel);

  /// Null unless the path has a refresh that no thread has started yet.
  RefreshLeader take_queued_refresh(const std::string& path);

  /// Does nothing if `leader` is null.
  void run_refresh(const std::string& path, RefreshLeader leader);
  void run_listing(const std::string& prefix, RefreshLeader leader);
  Result<TimedListing> run_probe(const std::string& prefix, const std::string& name);
  ListingPeers::Response list_from_peer(const SourceIdentity& identity, const std::string& prefix,
                                        Refresh& refresh);
  [[nodiscard]] WallTime oldest_acceptable_time(const std::string& prefix);
  bool is_known_oversized(const std::string& prefix);
  Result<ListingPage> list_only_key(const std::string& prefix);

  /// Returns no listing if it was abandoned at its entry limit.
  Result<std::shared_ptr<const Listing>> list_from_source(const std::string& prefix, Refresh& refresh);

  /// Refreshes the folder on this thread, unless another thread has started to.
  void refresh_now(const std::string& prefix);
  void refresh_due();

  const Options options_;
  RetryingSource& source_;
  Scheduler& scheduler_;
  ListingCache& cache_;
  ListingPolicy policy_;
  NameProber prober_;
  std::atomic<WallTime> not_before_;
  Refreshes refreshes_;  // By path.

  Mutex mutex_;
  std::map<std::string, RefreshLeader> queued_refreshes_ FL_GUARDED_BY(mutex_);
  std::map<std::string, WallTime, std::less<>> refresh_times_ FL_GUARDED_BY(mutex_);
  std::map<std::string, WallTime> oversized_ FL_GUARDED_BY(mutex_);  // When each was found too large.
  Duration longest_listing_ FL_GUARDED_BY(mutex_) = 0s;

  std::optional<PeriodicTask> ticker_;
};

}  // namespace feedline
