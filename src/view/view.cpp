#include "view/view.h"

#include "prefetch/model_shards.h"
#include "sources/escaped_names.h"
#include "view/branch_checkout.h"

namespace feedline {
namespace {

/// Verification is limited by the disk and the processor, which it shares with the readers.
constexpr std::size_t kMaxConcurrentVerifications = 4;

BranchSource* as_branch(Source& source) {
  auto* branch = dynamic_cast<BranchSource*>(&source);
  return branch != nullptr && branch->can_move() ? branch : nullptr;
}

std::uint64_t bytes_within_chunk(std::uint64_t offset, std::uint64_t length) {
  return std::min(length, kChunkBytes - (offset % kChunkBytes));
}

CongestionControl::Options congestion_options(Cache& cache, const Source& source) {
  if (source.blocks_thread()) {
    return {.bandwidth = &cache.bandwidth()};
  }
  return {.initial_window = cache.limits().initial_window,
          .max_window = cache.limits().max_window,
          .bandwidth = &cache.bandwidth()};
}

}  // namespace

View::View(Cache& cache, OpenedSource opened, const Options& options)
    : cache_(cache),
      identity_(opened.identity),
      root_(options.single_object ? std::string(parent_prefix(options.path)) : as_prefix(options.path)),
      meter_(options.meter ? options.meter : std::make_shared<Meter>()),
      own_listing_peers_(options.listing_peers),
      branch_(as_branch(*opened.source)),
      has_content_hashes_(opened.source->has_content_hashes()),
      congestion_options_(congestion_options(cache, *opened.source)),
      source_(with_escaped_names(std::move(opened.source)), options.retry_policy, congestion_options_),
      peers_(cache.cluster() != nullptr ? cache.cluster()->peers_for(identity_, source_) : nullptr),
      scheduler_([this] { return source_.congestion().window(); }),
      checkout_(branch_ != nullptr
                    ? std::make_unique<BranchCheckout>(*branch_, catalog_options(options, nullptr), source_,
                                                       scheduler_, cache.listings(), options.commit)
                    : nullptr),
      catalog_(catalog_options(options, checkout_.get()), source_, scheduler_, cache.listings()),
      walker_(catalog_, scheduler_),
      auth_cache_(options.ttl,
                  peers_ && identity_.is_local ? AuthCache::Scope::folder : AuthCache::Scope::source, source_,
                  scheduler_, cache.clock()),
      fetcher_(cache.fetch_resources(), opened.identity, source_, scheduler_, auth_cache_, peers_.get(),
               *meter_),
      prefetch_runner_(fetcher_, scheduler_, cache.clock()),
      dataset_prefetcher_(root_, catalog_, walker_, prefetch_runner_),
      large_file_prefetcher_(root_, catalog_, fetcher_, scheduler_, prefetch_runner_),
      starts_(options.meter && !options.single_object
                  ? std::make_unique<replay::StartTracker>(start_context(root_))
                  : nullptr),
      subscription_(options.meter ? subscribe(options.single_object ? options.path : root_, *meter_)
                                  : nullptr),
      tenant_mount_(options.meter && fetcher_.tenant() != nullptr ? fetcher_.tenant()->count_mount()
                                                                  : nullptr) {}

View::~View() {
  cache_.access_hints().close_all_of(fetcher_);
  scheduler_.begin_stop();
  starts_.reset();
  if (peers_) {
    peers_->scheduler().stop();
  }
  scheduler_.stop();
  prefetch_runner_.join();
}

Catalog::Options View::catalog_options(const Options& options, BranchCheckout* checkout) const {
  ListingPeers* listing_peers = nullptr;
  if (peers_ && !options.single_object) {
    listing_peers = own_listing_peers_ ? own_listing_peers_.get() : &cache_.cluster()->listing_peers();
  }
  return {.identity = identity_,
          .ttl = options.ttl,
          .not_before = options.not_before,
          .only_key = options.single_object ? options.path : "",
          .outage_after = options.outage_after,
          .peers = listing_peers,
          .wait_stopwatch = &meter_->remote_wait,
          .commits = checkout,
          .clock = &cache_.clock()};
}

void View::hold_commit() {
  if (checkout_) {
    checkout_->record_read();
  }
}

MeterSet::Subscription View::subscribe(std::string prefix, Meter& meter) {
  const auto source_status = [&congestion = source_.congestion()] {
    return MeterSet::SourceStatus{congestion.throttles(), congestion.is_throttled(), congestion.in_outage(),
                                  congestion.is_denied()};
  };
  return cache_.meters().subscribe({origin(), std::move(prefix), source_status}, meter);
}

void View::record_lookup(const std::string& prefix, const std::string& name) {
  if (starts_) {
    starts_->record_lookup(prefix, name);
  }
}

bool View::record_listing(const std::string& prefix) {
  return starts_ && starts_->record_listing(prefix);
}

Result<TimedListing> View::list_after(const std::string& prefix, std::uint64_t position,
                                      const Cancel& cancel) {
  // The walker would list folders that the recorded start has not needed.
  return position == 0 && record_listing(prefix) ? catalog_.list(prefix, cancel)
                                                 : walker_.visit_after(prefix, position, cancel);
}

Result<std::uint64_t> View::read(const Object& object, std::uint64_t offset, std::span<char> out,
                                 const Cancel& cancel, Prefetching prefetching) {
  const std::uint64_t total = std::min(out.size(), object.size - std::min(offset, object.size));
  for (std::uint64_t done = 0; done < total;) {
    ReadOutput part(out.subspan(done, bytes_within_chunk(offset + done, total - done)));
    FL_TRY(read_in_chunk(object, offset + done, part, cancel, prefetching));
    done += part.size();
  }
  return total;
}

Result<std::vector<Slice>> View::read_slices(const Object& object, std::uint64_t offset, std::uint64_t length,
                                             const Cancel& cancel, Prefetching prefetching) {
  const std::uint64_t total = std::min(length, object.size - std::min(offset, object.size));
  std::vector<Slice> slices;
  for (std::uint64_t done = 0; done < total;) {
    ReadOutput part(bytes_within_chunk(offset + done, total - done));
    FL_TRY(read_in_chunk(object, offset + done, part, cancel, prefetching));
    slices.push_back(part.take_slice());
    done += part.size();
  }
  return slices;
}

Result<> View::read_in_chunk(const Object& object, std::uint64_t offset, ReadOutput& out,
                             const Cancel& cancel, Prefetching prefetching) {
  Result<> result = read_or_fetch(object, offset, out, cancel, prefetching);
  if (result) {
    hold_commit();
  } else if (result.error().kind == ErrorKind::stale) {
    cache_.listings().expire(origin(), parent_prefix(object.key), ListingCache::Scope::folder);
  }
  return result;
}

Result<> View::read_or_fetch(const Object& object, std::uint64_t offset, ReadOutput& out,
                             const Cancel& cancel, Prefetching prefetching) {
  if (has_content_hashes_ && !object.is_small()) {
    FL_TRY(watch_hash(object, cancel));
  }
  const bool missed = !FL_TRY(fetcher_.read_cached(object, offset, out, cancel));
  cache_.disk_cache().record_read(object, missed ? out.size() : 0, fetcher_.tenant());
  (missed ? cache_.counters().miss_bytes : cache_.counters().hit_bytes) += out.size();
  if (!missed && offset % kChunkBytes == 0) {
    meter_->working_set.record_hit(object, offset / kChunkBytes);
  }
  // Prefetches start before this read waits for its own chunk.
  const LargeFilePrefetcher::Wait wait =
      prefetching == Prefetching::on ? notify_prefetchers(object, offset, out.size(), missed) : nullptr;
  if (missed) {
    const Stopwatch::Interval waiting(meter_->remote_wait);
    FL_TRY(fetcher_.read(object, offset, out, cancel));
  }
  meter_->read_bytes += out.size();
  return {};
}

LargeFilePrefetcher::Wait View::notify_prefetchers(const Object& object, std::uint64_t offset,
                                                   std::uint64_t length, bool missed) {
  const bool counts_as_file = object.is_small() ? offset == 0 : offset + length == object.size;
  const AccessHint::Coverage hinted =
      cache_.access_hints().record_read(object, {.offset = offset, .length = length});
  if (hinted == AccessHint::Coverage::none && starts_ &&
      starts_->record_read(object.key, offset / kChunkBytes, missed)) {
    return nullptr;
  }
  if (hinted == AccessHint::Coverage::none && object.size <= kMaxSampleBytes) {
    dataset_prefetcher_.record_read(object, counts_as_file, missed);
  }
  return object.is_small() || hinted == AccessHint::Coverage::all_reads
             ? nullptr
             : large_file_prefetcher_.record_read(object, offset, length, missed);
}

Result<DataFolder::SharedFd> View::passthrough_file(const Object& object, const Cancel& cancel) {
  DataFolder::SharedFd file = cache_.disk_cache().open_verified_file(object, fetcher_.principal());
  if (file) {
    FL_TRY(auth_cache_.check(object, cancel));
    cache_.disk_cache().record_read(object, 0, fetcher_.tenant());
    hold_commit();
    if (starts_) {
      starts_->record_read(object.key, 0, false);  // The kernel's reads of the file won't show.
    }
  } else if (fetcher_.is_fully_cached(object)) {
    verify_in_background(object);
  }
  return file;
}

PageCachePolicy View::page_cache_policy(const Object& object, bool is_only_open, bool passthrough_works) {
  if (!is_only_open || !is_weights(object.name())) {
    return {};
  }
  // Weights are read once, in large pieces. Filling the mount's page cache with them takes longer than
  // fetching them, and a later passthrough would throw that copy away. A mapping fills that cache anyway. No
  // later open would use its pages, and the next shard fills freed pages faster than fresh ones.
  const bool is_cached = fetcher_.is_fully_cached(object);
  return {.direct_io = !is_cached || passthrough_works,
          .awaits_passthrough = is_cached && passthrough_works,
          .drop_pages_after_close = !is_cached && passthrough_works};
}

void View::on_served(const Object& object, std::uint64_t offset, std::uint64_t count) {
  if ((offset + count) / kChunkBytes > offset / kChunkBytes) {
    cache_.disk_cache().drop_page_cache(object, offset / kChunkBytes);
  }
}

Result<bool> View::verify(const Object& object, const Cancel& cancel) {
  return has_content_hashes_ ? cache_.hashes().verify(object, fetcher_.principal(), cancel)
                             : cache_.disk_cache().verify(object, cancel);
}

Result<> View::watch_hash(const Object& object, const Cancel& cancel) {
  const auto fetch_all = [&] {
    BulkFetch bulk_fetch(fetcher_, scheduler_,
                         {.priority = Priority::requested,
                          .fetch_options = {.admission = {.may_evict_active = true}, .wait_for_others = true},
                          .cancel = cancel});
    std::ignore = bulk_fetch.add(object);
  };
  FL_TRY(cache_.hashes().repair_if_wrong(object, fetcher_.principal(), fetch_all, cancel));
  cache_.hashes().watch(object, fetcher_.principal());
  return {};
}

void View::verify_in_background(const Object& object) {
  const auto job = [this, object] {
    std::ignore = verify(object, scheduler_.stopping());
    const MutexLock lock(mutex_);
    verifying_.erase(object.id());
  };
  const MutexLock lock(mutex_);
  if (verifying_.size() < kMaxConcurrentVerifications && !verifying_.contains(object.id()) &&
      scheduler_.try_submit(Priority::prefetch, 1, job)) {
    verifying_.insert(object.id());
  }
}

}  // namespace feedline
