#include "read/bulk_fetch.h"

namespace feedline {

BulkFetch::BulkFetch(Fetcher& fetcher, Scheduler& scheduler, Options options)
    : fetcher_(fetcher),
      scheduler_(scheduler),
      options_(std::move(options)),
      cancel_([this] { return scheduler_.stopping()() || options_.cancel(); }) {}

Result<> BulkFetch::add(const Object& object, std::uint64_t first_chunk,
                        const std::function<bool()>& may_continue) {
  if (options_.fetch ? object.size == 0 : fetcher_.is_fully_cached(object)) {
    options_.on_part(object, object.size, {});
    return {};
  }
  const auto shared = std::make_shared<const Object>(object);
  const std::uint64_t groups = divide_up(object.chunks(), kChunksPerGroup);
  for (std::uint64_t done = 0; done < groups; ++done) {
    if (may_continue && !may_continue()) {
      return cancelled();
    }
    FL_TRY(submit(shared, {.first = ((first_chunk / kChunksPerGroup) + done) % groups * kChunksPerGroup,
                           .count = kChunksPerGroup}));
  }
  return {};
}

Result<> BulkFetch::submit(const std::shared_ptr<const Object>& object, ChunkRange range) {
  if (full_ || cancel_()) {
    return cancelled();
  }
  {
    const MutexLock lock(mutex_);
    ++jobs_;
  }
  const unsigned weight = request_weight(object->bytes_in(range.first, range.count));
  if (!scheduler_.submit(
          options_.priority, weight, [this, object, range] { fetch(*object, range); }, cancel_)) {
    finish_job();
    return cancelled();
  }
  return {};
}

void BulkFetch::wait() {
  MutexLock lock(mutex_);
  idle_.wait(lock, [&] FL_REQUIRES(mutex_) { return jobs_ == 0; });
}

void BulkFetch::fetch(const Object& object, ChunkRange range) {
  if (!full_ && !cancel_()) {
    std::uint64_t unreported = object.bytes_in(range.first, range.count);
    Fetcher::FetchOptions fetch_options = options_.fetch_options;
    fetch_options.on_cached = [&](std::uint64_t bytes) {
      bytes = std::min(bytes, unreported);
      unreported -= bytes;
      options_.on_part(object, bytes, {});
    };
    const auto status = options_.fetch ? options_.fetch(object, range, cancel_)
                                       : fetcher_.fetch(object, range, fetch_options, cancel_);
    if (status == Fetcher::FetchStatus::no_room) {
      full_ = true;
    } else if (unreported > 0) {
      options_.on_part(object, unreported, status.transform([](auto) {}));
    }
  }
  finish_job();
}

void BulkFetch::finish_job() {
  const MutexLock lock(mutex_);
  if (--jobs_ == 0) {
    idle_.notify_all();
  }
}

}  // namespace feedline
