#include "cache/view.h"

#include "cache/checkout.h"
#include "sources/escaped_names.h"

namespace feedline {
namespace {

/// A check is bound by the disk and the processor, which it shares with the readers.
constexpr std::size_t kMaxVerifying = 4;

BranchSource* as_branch(Source& source) {
  auto* branch = dynamic_cast<BranchSource*>(&source);
  return branch != nullptr && branch->can_move() ? branch : nullptr;
}

}  // namespace

View::View(Cache& cache, OpenedSource opened, const Options& options)
    : cache_(cache),
      identity_(opened.identity),
      root_(options.single_object ? std::string(parent_prefix(options.path)) : as_prefix(options.path)),
      meter_(options.meter ? options.meter : std::make_shared<Meter>()),
      branch_(as_branch(*opened.source)),
      source_(with_escaped_names(std::move(opened.source)), options.resilience),
      peers_(cache.cluster() != nullptr ? cache.cluster()->peers_for(identity_, source_) : nullptr),
      scheduler_([this] { return source_.health().window(); }),
      checkout_(branch_ != nullptr ? std::make_unique<Checkout>(*branch_, catalog_options(options, nullptr),
                                                                source_, scheduler_, cache.listings())
                                   : nullptr),
      catalog_(catalog_options(options, checkout_.get()), source_, scheduler_, cache.listings()),
      walker_(catalog_, scheduler_),
      permit_(options.ttl, peers_ && identity_.is_local ? Permit::Reach::folder : Permit::Reach::source,
              source_, scheduler_),
      fetcher_(cache, opened.identity, source_, permit_, peers_.get(), *meter_),
      guesses_(fetcher_, scheduler_),
      epochs_(root_, catalog_, walker_, guesses_),
      large_files_(catalog_, fetcher_, scheduler_, guesses_),
      tap_(options.meter ? tap(options.single_object ? options.path : root_, *meter_) : nullptr) {}

View::~View() {
  scheduler_.stop();
  guesses_.join();
}

Catalog::Options View::catalog_options(const Options& options, Checkout* checkout) const {
  return {.identity = identity_,
          .ttl = options.ttl,
          .not_before = options.not_before,
          .only_key = options.single_object ? options.path : "",
          .outage_after = options.outage_after,
          .peers = peers_ && !options.single_object ? &cache_.cluster()->listing_peers() : nullptr,
          .waits = &meter_->remote_wait,
          .commits = checkout};
}

void View::note_read() {
  if (checkout_) {
    checkout_->note_read();
  }
}

Meters::Tap View::tap(std::string prefix, Meter& meter) {
  return cache_.meters().tap({.origin = origin(), .prefix = std::move(prefix), .health = &source_.health()},
                             meter);
}

Result<std::uint64_t> View::read(const Object& object, std::uint64_t offset, std::span<char> out,
                                 const Cancel& cancel, Guessing guessing) {
  const std::uint64_t total = std::min(out.size(), object.size - std::min(offset, object.size));
  for (std::uint64_t done = 0; done < total;) {
    const std::uint64_t count = std::min(total - done, kChunkBytes - ((offset + done) % kChunkBytes));
    const Result<> outcome = read_in_chunk(object, offset + done, out.subspan(done, count), cancel, guessing);
    if (!outcome && outcome.error().kind == ErrorKind::stale) {
      cache_.listings().expire(origin(), parent_prefix(object.key), ListingCache::Reach::folder);
    }
    FL_TRY(outcome);
    note_read();
    done += count;
  }
  return total;
}

Result<> View::read_in_chunk(const Object& object, std::uint64_t offset, std::span<char> out,
                             const Cancel& cancel, Guessing guessing) {
  const bool missed = !FL_TRY(fetcher_.read_cached(object, offset, out, cancel));
  cache_.store().note_read(object, missed ? out.size() : 0);
  (missed ? cache_.counters().miss_bytes : cache_.counters().hit_bytes) += out.size();
  if (!missed && offset % kChunkBytes == 0) {
    meter_->working_set.note_hit(object, offset / kChunkBytes);
  }
  // The guesses start before this read waits.
  if (guessing == Guessing::on) {
    guess(object, offset, out.size(), missed);
  }
  if (missed) {
    const Stopwatch::Lap waiting(meter_->remote_wait);
    FL_TRY(fetcher_.read(object, offset, out, cancel));
  }
  meter_->read_bytes += out.size();
  return {};
}

void View::guess(const Object& object, std::uint64_t offset, std::uint64_t length, bool missed) {
  const bool counts = object.is_small() ? offset == 0 : offset + length == object.size;
  if (!cache_.announcements().note_read(object, offset == 0) && object.size <= kMaxSampleBytes) {
    epochs_.note_read(object, counts, missed);
  }
  if (!object.is_small()) {
    large_files_.note_read(object, offset / kChunkBytes, missed);
  }
}

Result<DataFolder::File> View::whole_file(const Object& object, const Cancel& cancel) {
  DataFolder::File file = cache_.store().whole_file(object, fetcher_.reader());
  if (file) {
    FL_TRY(permit_.check(object, cancel));
    cache_.store().note_read(object, 0);
    note_read();
  } else if (fetcher_.has_all_of(object)) {
    verify_soon(object);
  }
  return file;
}

void View::verify_soon(const Object& object) {
  const auto job = [this, object] {
    cache_.store().verify(object, scheduler_.stopping());
    const MutexLock lock(mutex_);
    verifying_.erase(object.id());
  };
  const MutexLock lock(mutex_);
  if (verifying_.size() < kMaxVerifying && !verifying_.contains(object.id()) &&
      scheduler_.try_submit(Priority::guess, 1, job)) {
    verifying_.insert(object.id());
  }
}

}  // namespace feedline
