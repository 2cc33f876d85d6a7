// The part of LargeFilePrefetcher that prefetches whole files: a model's, or one that is read at random.
#include "prefetch/large_file_prefetcher.h"
#include "prefetch/model_files.h"
#include "prefetch/model_shards.h"

namespace feedline {

/// The same for all shards of a model.
std::string LargeFilePrefetcher::model_of(const Object& object) {
  const std::optional<std::string> pattern = shard_pattern(object.name());
  return pattern && is_weights(*pattern) ? std::string(parent_prefix(object.key)) + *pattern : object.id();
}

void LargeFilePrefetcher::prefetch_random_file(const Object& object, std::uint64_t chunk,
                                               const FilePtr& file) {
  if (!file->readers->may_start_prefetch()) {
    return;
  }
  const auto task = [object, chunk, file](BulkFetch& bulk_fetch, const auto& may_continue) {
    return bulk_fetch.add(object, chunk, [&] {
      const bool continues = may_continue();
      file->score.record_fetch(continues ? kChunksPerGroup : 0);
      return continues;
    });
  };
  start_guess(object, file->readers, task, [file] { return file->score.is_ahead(); });
}

void LargeFilePrefetcher::prefetch_model(const Object& object, std::uint64_t chunk,
                                         const std::shared_ptr<Readers>& readers) {
  if (!readers->may_start_prefetch()) {
    return;
  }
  const auto task = [this, object, chunk, readers](BulkFetch& bulk_fetch,
                                                   const auto& may_continue) -> Result<> {
    std::vector<Object> files =
        list_model_files(object, root_, catalog_, fetcher_, scheduler_.stopping()).value_or({});
    {
      // The readers of a pipeline's other components keep this prefetch going too.
      const MutexLock lock(mutex_);
      for (const Object& file : files) {
        readers_by_model_.put(model_of(file), readers);
      }
    }
    {
      const MutexLock lock(readers->mutex);
      readers->shards = files;
    }
    FL_TRY(bulk_fetch.add(object, chunk, may_continue));
    // The shards after this one come first.
    std::ranges::rotate(files, std::ranges::upper_bound(files, object.key, {}, &Object::key));
    for (const Object& file : files) {
      FL_TRY(file.key == object.key ? Result<>() : bulk_fetch.add(file, 0, may_continue));
    }
    return {};
  };
  // A reader that does nothing else is served by readahead. Fetching further ahead would take the requests
  // that it waits for, and spill into the page cache at the cost of its processor time.
  start_guess(object, readers, task, [readers, &clock = runner_.clock()] {
    return readers->sequential_waits > 0 ||
           clock.now() - readers->last_sequential_read.load() < kBusyReaderInterval;
  });
}

void LargeFilePrefetcher::start_guess(const Object& object, const std::shared_ptr<Readers>& readers,
                                      PrefetchRunner::PrefetchTask task, std::function<bool()> is_ahead) {
  const std::string_view folder = parent_prefix(object.key);
  // Each machine loads all of a model. Of any other file, its ranks may read only their own records.
  runner_.start(readers, {.protected_prefix = record_prefix_of_folder(object.origin, folder),
                          .task = std::move(task),
                          .is_read_soon = std::bind_front(&LargeFilePrefetcher::is_read_soon, this),
                          .is_ahead = std::move(is_ahead),
                          .stays_at_owner = !is_weights(object.name())});
}

}  // namespace feedline
