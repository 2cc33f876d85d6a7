#include "view/preload.h"

#include "view/preload_fetch.h"

namespace feedline {

Result<> LocalPreload::scan(const Cancel& cancel) {
  Cache& cache = view_.cache();
  const DiskCache::Totals totals = cache.disk_cache().totals();
  std::uint64_t needed = 0;
  const ObjectVisitor count_unpinned = [&](const Object& object) -> Result<> {
    if (pins() && object.size > 0) {
      const std::optional<CacheRecord> record = cache.disk_cache().find(object);
      needed += DiskSpace::cost_of(object.size - (record && record->is_pinned() ? record->cached_bytes : 0));
    }
    return {};
  };
  FL_TRY(counter_.scan(view_, selection_, count_unpinned, cancel));
  if (needed > cache.room_for_pins()) {
    return fail(ErrorKind::too_large,
                "a pin of {} does not fit a cache of {}, of which {} is pinned. Raise --cache-size, or evict "
                "another pin",
                format_size(progress().bytes), format_size(totals.capacity),
                format_size(totals.pinned + cache.counters().volume_bytes));
  }
  is_accepted_ = true;
  return {};
}

Result<> LocalPreload::run(const Cancel& cancel) {
  FL_TRY(scan(cancel));
  const auto for_each_object = [&](const ObjectVisitor& visit) {
    return for_each_selected(view_, selection_, visit, cancel);
  };
  // The part that is cached already is pinned first, so that fetching the rest may evict anything else.
  if (pins()) {
    FL_TRY(for_each_object([&](const Object& object) -> Result<> {
      view_.cache().disk_cache().pin(object, pinned_until_);
      return {};
    }));
  }
  PreloadFetch fetch(
      view_,
      {.pinned_until = pinned_until_, .on_cached = std::bind_front(&ProgressCounter::add_done, &counter_)},
      cancel);
  const Result<> added =
      for_each_selected(view_, selection_, std::bind_front(&PreloadFetch::add, &fetch), fetch.stop());
  if (FL_TRY(fetch.finish())) {
    FL_TRY(added);
  } else if (pins()) {
    return no_room_for_pin();
  }
  return verify_preloaded(view_, for_each_object, cancel);
}

PreloadProgress LocalPreload::progress() const {
  const bool is_accepted = is_accepted_;
  PreloadProgress progress = counter_.progress();
  progress.scanned = is_accepted;
  return progress;
}

}  // namespace feedline
