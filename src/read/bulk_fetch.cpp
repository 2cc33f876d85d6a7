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
  const std::uint64_t bytes = object->bytes_in(range.first, range.count);
  // More than a slow disk can take would be dropped, or would wait and keep a reader's chunks from it.
  const DiskWriteQueue& disk = fetcher_.resources().write_queue_of(*object);
  const auto may_start = [&] FL_REQUIRES(mutex_) {
    // A prefetch that follows a reader queues little, so that it soon stops when it is paused.
    is_paced_ =
        (disk.was_slow() && !disk.has_ample_room(pending_bytes_)) ||
        (options_.fetch_options.is_read_soon && pending_bytes_ > scheduler_.window() * kChunkBytes * 5 / 4);
    return !is_paced_;
  };
  MutexLock lock(mutex_);
  if (!wait_for(job_ended_, lock, cancel_, may_start)) {
    return cancelled();
  }
  pending_bytes_ += bytes;
  lock.unlock();
  const auto job = [this, object, range, bytes] {
    fetch(*object, range);
    finish_job(bytes);
  };
  if (!fetcher_.scheduler_for(*object, range.first)
           .submit(options_.priority, request_weight(bytes), job, cancel_)) {
    finish_job(bytes);
    return cancelled();
  }
  return {};
}

void BulkFetch::wait() {
  MutexLock lock(mutex_);
  job_ended_.wait(lock, [&] FL_REQUIRES(mutex_) { return pending_bytes_ == 0; });
}

void BulkFetch::fetch(const Object& object, ChunkRange range) {
  if (!full_ && !cancel_()) {
    std::uint64_t unreported = object.bytes_in(range.first, range.count);
    Fetcher::FetchOptions fetch_options = options_.fetch_options;
    fetch_options.on_arrived = [&](std::uint64_t bytes) {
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
}

void BulkFetch::finish_job(std::uint64_t bytes) {
  const MutexLock lock(mutex_);
  pending_bytes_ -= bytes;
  if (pending_bytes_ == 0 || is_paced_) {
    job_ended_.notify_all();
  }
}

}  // namespace feedline
