// This folder wires the read path together. A Cache owns what a machine's mounts share, and a View reads one
// folder of one source through it. The commands that work on a whole view are here too: preload, and the
// inspection of an address.
#pragma once

#include <set>

#include "base/buffer.h"
#include "base/mutex.h"
#include "prefetch/dataset_prefetcher.h"
#include "prefetch/large_file_prefetcher.h"
#include "prefetch/replay/start_tracker.h"
#include "sources/factory/open_source.h"
#include "view/cache.h"
#include "view/cluster_plugin.h"

namespace feedline {

class BranchSource;
class BranchCheckout;

/// How one open of a large file should use the kernel's page caches, if it gets no passthrough.
struct PageCachePolicy {
  bool direct_io = false;               ///< Reads bypass the mount's page cache.
  bool awaits_passthrough = false;      ///< The disk cache's pages stay, so skip `View::on_served`.
  bool drop_pages_after_close = false;  ///< The mount's pages of the file are dropped at its last close.
};

/// A folder of a source, seen through the cache with one set of credentials. It is all that a frontend needs
/// to serve reads. Thread-safe.
class View {
 public:
  struct Options {
    std::string path;            ///< Of the folder, or of the one object.
    bool single_object = false;  ///< The view is of that object's folder, with nothing else in it.
    Duration ttl = kForever;
    WallTime not_before;  ///< Older listings are not used.
    Duration outage_after = CongestionControl::kOutageAfter;
    RetryPolicy retry_policy;
    std::shared_ptr<Meter> meter;  ///< That of the view's mount, if any. Only a mount's starts are recorded.
    std::string commit;            ///< If not empty, a view of a branch stays at this commit.
    std::shared_ptr<ListingPeers> listing_peers;  ///< If set, it stands in for the cluster's.
  };

  /// Whether a read may start a prefetch. A reader that knows what it needs does its own prefetching.
  enum class Prefetching : std::uint8_t { on, off };

  View(Cache& cache, OpenedSource opened, const Options& options);
  View(View&&) = delete;
  ~View();

  /// The prefix of the view's top folder.
  [[nodiscard]] const std::string& root() const { return root_; }
  [[nodiscard]] const std::string& origin() const { return identity_.origin; }
  [[nodiscard]] const SourceIdentity& identity() const { return identity_; }

  /// These tell the view what a job asks for, before the request is served.
  void record_lookup(const std::string& prefix, const std::string& name);
  bool record_listing(const std::string& prefix);  ///< Returns whether a replay covers it.

  /// The listing in which a job reads a folder's entries after `position`.
  Result<TimedListing> list_after(const std::string& prefix, std::uint64_t position, const Cancel& cancel);

  /// Fills as much of `out` as the object has from `offset` on, and returns how much that is.
  Result<std::uint64_t> read(const Object& object, std::uint64_t offset, std::span<char> out,
                             const Cancel& cancel, Prefetching prefetching = Prefetching::on);

  /// Like `read`, with one slice for each chunk that the range touches. It takes no buffer for a chunk while
  /// it waits for that chunk.
  Result<std::vector<Slice>> read_slices(const Object& object, std::uint64_t offset, std::uint64_t length,
                                         const Cancel& cancel, Prefetching prefetching = Prefetching::on);

  /// The disk cache's file of a large object, for the kernel to read by itself. Null unless the object is
  /// fully cached and verified. If it is fully cached but not verified, verification starts in the
  /// background.
  Result<DataFolder::SharedFd> passthrough_file(const Object& object, const Cancel& cancel);

  /// Like `DiskCache::verify`. If the source lists hashes, it also fails for bytes that don't have theirs.
  Result<bool> verify(const Object& object, const Cancel& cancel);
  [[nodiscard]] bool has_content_hashes() const { return has_content_hashes_; }

  /// What a tracker needs for the starts of jobs that read the folder `prefix`.
  replay::StartTracker::Context start_context(std::string_view prefix) {
    return {replay::RecordingKey::of(identity_, prefix), cache_.recordings(), catalog_, fetcher_, scheduler_};
  }

  /// `is_only_open` says that no other process has the file open.
  PageCachePolicy page_cache_policy(const Object& object, bool is_only_open, bool passthrough_works);

  /// Tells the view that these bytes have been passed to the kernel. The disk cache then frees its own pages
  /// of a chunk that was served to its end, since filling fresh pages costs more than reusing these.
  void on_served(const Object& object, std::uint64_t offset, std::uint64_t count);

  /// What an access hint needs whose paths are relative to `folder`, a prefix beneath the root.
  AccessHint::Context hint_context(const std::string& folder = "") {
    return {origin(), root_ + folder, catalog_, fetcher_, scheduler_};
  }

  /// Makes fetches beneath `prefix` count for `meter` too.
  MeterSet::Subscription subscribe(std::string prefix, Meter& meter);

  [[nodiscard]] bool in_outage() const { return source_.congestion().in_outage(); }

  Cache& cache() { return cache_; }
  RetryingSource& source() { return source_; }
  Catalog& catalog() { return catalog_; }
  TreeWalker& walker() { return walker_; }
  Fetcher& fetcher() { return fetcher_; }
  Scheduler& scheduler() { return scheduler_; }
  ViewPeers* peers() { return peers_.get(); }  ///< Null unless the source is shared with a cluster.
  BranchCheckout* checkout() { return checkout_.get(); }  ///< Null unless the source is a branch.

 private:
  [[nodiscard]] Catalog::Options catalog_options(const Options& options, BranchCheckout* checkout) const;
  void hold_commit();
  Result<> read_in_chunk(const Object& object, std::uint64_t offset, ReadOutput& out, const Cancel& cancel,
                         Prefetching prefetching);
  Result<> read_or_fetch(const Object& object, std::uint64_t offset, ReadOutput& out, const Cancel& cancel,
                         Prefetching prefetching);
  LargeFilePrefetcher::Wait notify_prefetchers(const Object& object, std::uint64_t offset,
                                               std::uint64_t length, bool missed);
  Result<> watch_hash(const Object& object, const Cancel& cancel);
  void verify_in_background(const Object& object);

  Cache& cache_;
  const SourceIdentity identity_;
  const std::string root_;
  const std::shared_ptr<Meter> meter_;
  const std::shared_ptr<ListingPeers> own_listing_peers_;
  BranchSource* const branch_;  // Null unless the source is a branch. source_ owns it.
  const bool has_content_hashes_;
  const CongestionControl::Options congestion_options_;
  RetryingSource source_;
  const std::unique_ptr<ViewPeers> peers_;
  Scheduler scheduler_;
  const std::unique_ptr<BranchCheckout> checkout_;
  Catalog catalog_;
  TreeWalker walker_;
  AuthCache auth_cache_;
  Fetcher fetcher_;
  PrefetchRunner prefetch_runner_;
  DatasetPrefetcher dataset_prefetcher_;
  LargeFilePrefetcher large_file_prefetcher_;
  std::unique_ptr<replay::StartTracker> starts_;  // Null unless the view is of a mounted folder.
  const MeterSet::Subscription subscription_;
  const std::shared_ptr<void> tenant_mount_;

  Mutex mutex_;
  std::set<std::string> verifying_ FL_GUARDED_BY(mutex_);
};

}  // namespace feedline
