#include "view/preload_fetch.h"

#include "prefetch/model_shards.h"

namespace feedline {
namespace {

/// After this many failures, the rest are taken to be unreadable too.
constexpr std::uint64_t kMaxFailures = 100;

/// A hash of the source's takes one core for each file.
constexpr std::size_t kFilesVerifiedAtOnce = 8;

}  // namespace

PreloadFetch::PreloadFetch(View& view, Options options, const Cancel& cancel)
    : view_(view),
      options_(std::move(options)),
      cancel_(cancel),
      bulk_fetch_(view.fetcher(), view.scheduler(), bulk_options()) {}

BulkFetch::Options PreloadFetch::bulk_options() {
  const bool pins = options_.pinned_until != WallTime();
  const AdmissionOptions admission{
      .protected_prefix = pins ? "" : record_prefix_of_folder(view_.origin(), view_.root()),
      .may_evict_active = true,
      .pinned_until = options_.pinned_until};
  BulkFetch::Options options{.priority = Priority::requested,
                             .fetch_options = {.admission = admission, .wait_for_others = true},
                             .cancel = stop_,
                             .on_part = std::bind_front(&PreloadFetch::record_part, this)};
  if (options_.replication) {
    options.fetch = [this, admission](const Object& object, ChunkRange range, const Cancel& ended) {
      return view_.peers()->replicate(view_.fetcher(), object, range, admission, *options_.replication,
                                      ended);
    };
  }
  return options;
}

Result<bool> PreloadFetch::finish() {
  bulk_fetch_.wait();
  if (cancel_()) {
    return cancelled();
  }
  if (const MutexLock lock(mutex_); first_error_) {
    return fail(first_error_->kind, "{}{}", first_error_->message,
                failures_ > 1 ? format_text(" ({} more requests failed)", failures_ - 1) : "");
  }
  return !bulk_fetch_.is_full();
}

void PreloadFetch::record_part(const Object& object, std::uint64_t bytes, const Result<>& result) {
  if (result) {
    // A reader may have fetched the object meanwhile, with no pin.
    if (options_.pinned_until != WallTime() && !options_.replication) {
      view_.cache().disk_cache().pin(object, options_.pinned_until);
    }
    options_.on_cached(bytes);
    return;
  }
  const MutexLock lock(mutex_);
  if (result.error().kind != ErrorKind::cancelled) {
    first_error_ = first_error_.value_or(with_context(printable(object.key))(result.error()));
    given_up_ = given_up_ || ++failures_ >= kMaxFailures || is_outage(result.error());
  }
}

/// Weights are verified at once, so that their first open can use passthrough. Verifying a whole dataset
/// would take too long, unless its source's hashes are to be checked anyway.
Result<> verify_preloaded(View& view,
                          const std::function<Result<>(const ObjectVisitor& visit)>& for_each_object,
                          const Cancel& cancel) {
  std::vector<Object> batch;
  const auto verify_batch = [&] {
    const std::vector<Object> objects = std::exchange(batch, {});
    const std::size_t threads =
        view.has_content_hashes() ? std::min<std::size_t>(usable_cores(), objects.size()) : 1;
    return parallel_for(objects.size(), threads, [&](std::size_t index) -> Result<> {
      FL_TRY(
          view.verify(objects[index], cancel).transform_error(with_context(printable(objects[index].key))));
      return cancel() ? cancelled() : Result<>();
    });
  };
  FL_TRY(for_each_object([&](const Object& object) -> Result<> {
    if (!object.is_small() && (is_weights(object.key) || view.has_content_hashes())) {
      batch.push_back(object);
    }
    return batch.size() == kFilesVerifiedAtOnce ? verify_batch() : Result<>();
  }));
  return verify_batch();
}

std::unexpected<Error> no_room_for_pin() {
  return fail(ErrorKind::too_large,
              "the cache has no room for the rest of the pin. Check its disk and the other pins");
}

}  // namespace feedline
