#include "view/preload.h"

#include <unordered_set>

#include "prefetch/model_shards.h"

namespace feedline {
namespace {

/// A few unreadable objects don't stop a preload. After this many failures, the rest are taken to be
/// unreadable too.
constexpr std::uint64_t kMaxFailures = 100;

/// A hash of the source's takes one core for each file.
constexpr std::size_t kFilesVerifiedAtOnce = 8;

}  // namespace

Result<> Preload::scan(const Cancel& cancel) {
  DiskCache& disk_cache = cache_.disk_cache();
  const DiskCache::Totals totals = disk_cache.totals();
  std::uint64_t needed = 0;
  const Visitor count = [&](const Object& object) -> Result<> {
    ++files_;
    bytes_ += object.size;
    if (pins() && object.size > 0) {
      const std::optional<CacheRecord> record = disk_cache.find(object);
      const std::uint64_t share =
          is_distributed() ? view_.peers()->local_share(object, options_.replicas) : object.size;
      const std::uint64_t pinned = record && record->is_pinned() ? record->cached_bytes : 0;
      needed += share > 0 ? DiskSpace::cost_of(share - std::min(share, pinned)) : 0;
    }
    return {};
  };
  if (!options_.paths) {
    recorded_ =
        replay::files_read_in(cache_.recordings().load_shared(view_.start_context(view_.root()).key, cancel));
  }
  FL_TRY(for_each_object(count, cancel));
  if (needed > cache_.room_for_pins()) {
    return fail(ErrorKind::too_large,
                "a pin of {} does not fit a cache of {}, of which {} is pinned. Raise --cache-size, or evict "
                "another pin",
                format_size(bytes_), format_size(totals.capacity),
                format_size(totals.pinned + cache_.counters().volume_bytes));
  }
  scanned_ = true;
  return {};
}

Result<> Preload::fetch(const Cancel& cancel) {
  DiskCache& disk_cache = cache_.disk_cache();
  const Cancel stop = [&] { return given_up_ || cancel(); };
  // The part that is cached already is pinned first, so that fetching the rest may evict anything else.
  if (pins() && !is_distributed()) {
    const Visitor pin = [&](const Object& object) -> Result<> {
      disk_cache.pin(object, options_.pinned_until);
      return {};
    };
    FL_TRY(for_each_object(pin, cancel));
  }
  const AdmissionOptions admission{
      .protected_prefix = pins() ? "" : record_prefix_of_folder(view_.origin(), view_.root()),
      .may_evict_active = true,
      .pinned_until = options_.pinned_until};
  BulkFetch::Options bulk_options{.priority = Priority::requested,
                                  .fetch_options = {.admission = admission, .wait_for_others = true},
                                  .cancel = stop,
                                  .on_part = std::bind_front(&Preload::record_part, this)};
  if (is_distributed()) {
    bulk_options.fetch = [&](const Object& object, ChunkRange range, const Cancel& ended) {
      return view_.peers()->replicate(view_.fetcher(), object, range, admission, options_.replicas, ended);
    };
  }
  BulkFetch bulk_fetch(view_.fetcher(), view_.scheduler(), std::move(bulk_options));
  const Result<> added =
      for_each_recorded_first([&](const Object& object) { return bulk_fetch.add(object); }, stop);
  bulk_fetch.wait();
  if (const MutexLock lock(mutex_); first_error_ && !cancel()) {
    return fail(first_error_->kind, "{}{}", first_error_->message,
                failures_ > 1 ? format_text(" ({} more requests failed)", failures_ - 1) : "");
  }
  if (bulk_fetch.is_full() && pins()) {
    return fail(ErrorKind::too_large,
                "the cache has no room for the rest of the pin. Check its disk and the other pins");
  }
  if (!bulk_fetch.is_full()) {
    FL_TRY(added);
  }
  return verify(cancel);
}

/// Weights are verified at once, so that their first open can use passthrough. Verifying a whole dataset
/// would take too long, unless its source's hashes are to be checked anyway.
Result<> Preload::verify(const Cancel& cancel) {
  std::vector<Object> batch;
  const auto verify_batch = [&] {
    const std::vector<Object> objects = std::exchange(batch, {});
    const std::size_t threads =
        view_.has_content_hashes() ? std::min<std::size_t>(usable_cores(), objects.size()) : 1;
    return parallel_for(objects.size(), threads, [&](std::size_t index) -> Result<> {
      FL_TRY(
          view_.verify(objects[index], cancel).transform_error(with_context(printable(objects[index].key))));
      return cancel() ? cancelled() : Result<>();
    });
  };
  const Visitor add = [&](const Object& object) -> Result<> {
    if (!object.is_small() && (is_weights(object.key) || view_.has_content_hashes())) {
      batch.push_back(object);
    }
    return batch.size() == kFilesVerifiedAtOnce ? verify_batch() : Result<>();
  };
  FL_TRY(for_each_object(add, cancel));
  return verify_batch();
}

Preload::Progress Preload::progress() const {
  return {.files = files_, .bytes = bytes_, .done_bytes = done_bytes_, .scanned = scanned_};
}

Result<> Preload::for_each_object(const Visitor& visit, const Cancel& cancel) {
  const TreeWalker::Visitor visit_entry = [&](const std::string& prefix, const ListingEntry& entry) {
    return visit(object_for(view_.origin(), prefix, entry));
  };
  if (options_.only_recorded) {
    return for_each_recorded(visit, cancel);
  }
  if (!options_.paths) {
    return visit_path("", visit_entry, cancel);
  }
  for (const std::string& path : *options_.paths) {
    FL_TRY(visit_path(path, visit_entry, cancel));
  }
  return {};
}

Result<> Preload::for_each_recorded_first(const Visitor& visit, const Cancel& cancel) {
  FL_TRY(for_each_recorded(visit, cancel));
  const std::unordered_set<std::string_view> done(recorded_.begin(), recorded_.end());
  return for_each_object(
      [&](const Object& object) { return done.contains(object.key) ? Result<>() : visit(object); }, cancel);
}

Result<> Preload::for_each_recorded(const Visitor& visit, const Cancel& cancel) {
  for (const std::string& key : recorded_) {
    const std::string folder(parent_prefix(key));
    const std::optional<ListingEntry> entry =
        FL_TRY(view_.catalog().look_up(folder, key.substr(folder.size()), cancel)).entry;
    if (entry && entry->kind != EntryKind::folder) {
      FL_TRY(visit(object_for(view_.origin(), folder, *entry)));
    }
  }
  return {};
}

Result<> Preload::visit_path(const std::string& path, const TreeWalker::Visitor& visit,
                             const Cancel& cancel) {
  const std::string key = view_.root() + path;
  if (!path.empty()) {
    const std::string folder(parent_prefix(key));
    const Catalog::ResolvedName found = FL_TRY(view_.catalog()
                                                   .look_up(folder, key.substr(folder.size()), cancel)
                                                   .transform_error(with_context(printable(path))));
    if (!found.entry) {
      return fail(ErrorKind::not_found, "{} is in the list, but not in the source", printable(path));
    }
    if (found.entry->kind != EntryKind::folder) {
      return visit(folder, *found.entry);
    }
  }
  const TreeWalker::OnError give_up = [](Error error) { return Result<>(std::unexpect, std::move(error)); };
  return view_.walker().walk(path.empty() ? key : key + '/', visit, give_up, cancel);
}

void Preload::record_part(const Object& object, std::uint64_t bytes, const Result<>& result) {
  if (result) {
    // A reader may have fetched the object meanwhile, with no pin.
    if (pins() && !is_distributed()) {
      cache_.disk_cache().pin(object, options_.pinned_until);
    }
    done_bytes_ += bytes;
    return;
  }
  const MutexLock lock(mutex_);
  if (result.error().kind != ErrorKind::cancelled) {
    first_error_ = first_error_.value_or(with_context(printable(object.key))(result.error()));
    given_up_ = given_up_ || ++failures_ >= kMaxFailures || is_outage(result.error());
  }
}

}  // namespace feedline
