#include "prefetch/large_file_prefetcher.h"

#include <bit>

#include "prefetch/model_shards.h"
#include "prefetch/readahead_policy.h"

namespace feedline {
namespace {

/// Each worker of a loader may read its own part of one file. But with streams too close together, a random
/// read would often seem to continue one.
constexpr std::uint64_t kChunksPerStream = 64;
constexpr std::uint64_t kMinStreams = 16;
constexpr std::uint64_t kMaxStreams = 1024;

/// A reader that has read this many chunks of a model's weights wants more than the header. A header takes a
/// chunk or two, and the kernel reads four around a fault in a mapping.
constexpr std::uint64_t kChunksPastHeader = 6;

/// However many readers share the prefetch buffer, each may use this many chunks of it.
constexpr std::uint64_t kMinBufferedChunks = 4;

/// A short request carries more for the memory that it takes, and a long one more for its price.
constexpr std::uint64_t kShortRequestChunks = kChunksPerGroup / 4;

/// With a smaller window, a reader would catch up with a long request.
constexpr std::uint64_t kFirstLongRequestWindow = 4 * kChunksPerGroup;

/// The disk cache counts as full for this long after it had no room for a file's chunk.
constexpr Duration kNoRoomLifetime = 5s;

/// This many seeks mean random access. Reading a footer, an index and a few records takes fewer.
constexpr std::uint64_t kJumpsOfRandomAccess = 8;

/// The whole file is worth fetching only for a reader that has already wanted 1/128 of it.
constexpr std::uint64_t kShareOfRandomAccess = 128;

/// A reader of a whole file has made this many seeks at most: to the header, and to the first tensor.
constexpr std::uint64_t kJumpsOfSequentialAccess = 2;

/// A reader that has read within this time is doing nothing else.
constexpr Duration kBusyReaderInterval = 50ms;

/// A file's access pattern is forgotten after a pause of this length.
constexpr Duration kTrackedFileLifetime = 30s;

constexpr std::uint64_t kTrackedFilesPerShard = 64;
constexpr std::uint64_t kMaxTrackedModels = 4096;

}  // namespace

LargeFilePrefetcher::LargeFilePrefetcher(Catalog& catalog, Fetcher& fetcher, Scheduler& scheduler,
                                         PrefetchRunner& runner)
    : catalog_(catalog),
      fetcher_(fetcher),
      scheduler_(scheduler),
      runner_(runner),
      readers_by_model_(kMaxTrackedModels) {}

LargeFilePrefetcher::Shard::Shard() : files(kTrackedFilesPerShard) {}

LargeFilePrefetcher::Wait LargeFilePrefetcher::record_read(const Object& object, std::uint64_t offset,
                                                           std::uint64_t length, bool missed) {
  const std::uint64_t chunk = offset / kChunkBytes;
  const std::string id = object.id();
  const Instant now = runner_.clock().now();
  Shard& shard = shard_of(id);
  MutexLock lock(shard.mutex);
  const FilePtr file = file_for(shard, object, id);
  Readers& readers = *file->readers;
  readers.record_read();
  const bool was_past_header = file->chunks_read >= kChunksPastHeader;
  SequentialStream& stream = advance_stream(object, *file, chunk);
  const bool is_sequential = file->jumps <= kJumpsOfSequentialAccess;
  Wait wait = missed ? begin_wait(file, is_sequential) : nullptr;
  const Duration since_wait = missed ? 0s : now - file->last_wait.load();
  if (since_wait > kTrackedFileLifetime && !stream.has_readahead()) {
    return wait;
  }
  readers.last_sequential_read = is_sequential ? now : Instant();
  stream.resize_window(since_wait < kBusyReaderInterval, max_readahead_window(scheduler_.window()));
  if (missed && stream.has_requested(chunk, 1) && file->queued_requests <= 0 &&
      !fetcher_.is_in_flight(object, chunk)) {
    stream.rewind(now);
  }

  // Readahead starts at once while the whole file is being prefetched, so that the chunks after a seek come
  // first, and for a reader of weights that asks for more than a header.
  const bool starts_at_once =
      !readers.may_start_prefetch() || (offset == 0 && length == kChunkBytes && file->is_weights);
  const bool is_sample = object.size <= kMaxSampleBytes;
  const std::uint64_t window = is_sample ? object.chunks() : stream.window();
  std::uint64_t beyond_end = 0;
  if (starts_at_once || stream.has_readahead() ||
      stream.length() >= (is_sample ? 2 : kChunksBeforeReadahead)) {
    PrefetchBuffer& buffer = fetcher_.resources().prefetched;
    PrefetchBuffer::ReaderMark& reader = stream.own_reader ? *stream.own_reader : file->reader;
    if (stream.head() + SequentialStream::kMaxReorder < object.chunks()) {
      buffer.count_reader(reader);
    } else {
      buffer.forget_reader(reader);
    }
    beyond_end = read_ahead(object, file, stream, window);
  }
  const bool is_past_header = file->chunks_read >= kChunksPastHeader;
  const bool is_random =
      file->jumps >= kJumpsOfRandomAccess && file->chunks_read >= object.chunks() / kShareOfRandomAccess;
  lock.unlock();

  if (const auto next =
          beyond_end > 0 && is_sequential && is_past_header ? readers.shard_after(object) : std::nullopt) {
    read_ahead_in_next_shard(*next, beyond_end, window);
  }
  if (file->is_weights ? is_past_header && (missed || !was_past_header) : missed && is_random) {
    prefetch_whole_file(object, chunk, file->readers);
  }
  return wait;
}

LargeFilePrefetcher::Shard& LargeFilePrefetcher::shard_of(const std::string& id) {
  return shards_.at(std::hash<std::string>()(id) % shards_.size());
}

LargeFilePrefetcher::FilePtr LargeFilePrefetcher::file_for(Shard& shard, const Object& object,
                                                           const std::string& id) {
  if (const auto* known = shard.files.find(id);
      known != nullptr && (*known)->readers->idle_for() < kTrackedFileLifetime) {
    return *known;
  }
  const std::string_view folder = parent_prefix(object.key);
  const std::optional<std::string> pattern = shard_pattern(object.name());
  const std::string model = pattern && is_weights(*pattern) ? std::string(folder) + *pattern : id;
  const MutexLock lock(mutex_);
  const std::shared_ptr<Readers>* readers = readers_by_model_.find(model);
  const auto file = std::make_shared<TrackedFile>();
  file->is_weights = is_weights(object.name());
  file->readers = readers != nullptr
                      ? *readers
                      : readers_by_model_.put(model, std::make_shared<Readers>(runner_.clock()));
  return shard.files.put(id, file);
}

SequentialStream& LargeFilePrefetcher::advance_stream(const Object& object, TrackedFile& file,
                                                      std::uint64_t chunk) {
  auto stream =
      std::ranges::find_if(file.streams, [&](const auto& known) { return known.is_continued_by(chunk); });
  if (stream == file.streams.end()) {
    if (file.streams.size() >= std::clamp(object.chunks() / kChunksPerStream, kMinStreams, kMaxStreams)) {
      file.streams.erase(file.streams.begin());
    }
    ++file.jumps;
    ++file.chunks_read;
    stream = file.streams.emplace(file.streams.end(), chunk);
  } else if (stream + 1 != file.streams.end() && !stream->own_reader) {
    stream->own_reader.emplace();
  }
  file.chunks_read += stream->advance_to(chunk);
  std::rotate(stream, stream + 1, file.streams.end());
  return file.streams.back();
}

LargeFilePrefetcher::Wait LargeFilePrefetcher::begin_wait(const FilePtr& file, bool is_sequential) {
  file->last_wait = runner_.clock().now();
  file->readers->sequential_waits += is_sequential ? 1 : 0;
  return {nullptr, [file, is_sequential, &clock = runner_.clock()](void*) {
            file->last_wait = clock.now();
            if (is_sequential) {
              file->readers->last_sequential_read = clock.now();
              --file->readers->sequential_waits;
            }
          }};
}

std::uint64_t LargeFilePrefetcher::buffered_chunks() const {
  return std::max(fetcher_.resources().prefetched.share_of_a_reader() / kChunkBytes, kMinBufferedChunks);
}

bool LargeFilePrefetcher::is_read_soon(const Object& object, std::uint64_t chunk) {
  const std::string id = object.id();
  const std::uint64_t distance = buffered_chunks();
  Shard& shard = shard_of(id);
  const MutexLock lock(shard.mutex);
  const FilePtr* file = shard.files.find(id);
  return file != nullptr && std::ranges::any_of((*file)->streams, [&](const SequentialStream& stream) {
           return stream.has_requested(chunk, distance);
         });
}

/// The longest requests of which the source's window fits in the prefetch buffer.
std::uint64_t LargeFilePrefetcher::chunks_per_request() const {
  const std::uint64_t requests = divide_up(scheduler_.window(), kLargeRequestWeight);
  const std::uint64_t chunks = fetcher_.resources().limits.prefetch_bytes / kChunkBytes / requests;
  return std::clamp(std::bit_floor(chunks), kShortRequestChunks, kChunksPerGroup);
}

std::uint64_t LargeFilePrefetcher::read_ahead(const Object& object, const FilePtr& file,
                                              SequentialStream& stream, std::uint64_t window) {
  const bool lacks_disk = runner_.clock().now() - file->last_no_room.load() < kNoRoomLifetime ||
                          fetcher_.resources().write_queue_of(object).was_slow();
  stream.set_lacks_disk(lacks_disk);
  const bool is_short_of_memory = lacks_disk && buffered_chunks() < window + kChunksPerGroup;
  const std::uint64_t request_chunks =
      is_short_of_memory || window < kFirstLongRequestWindow ? kShortRequestChunks : chunks_per_request();
  const std::uint64_t end =
      stream.head() +
      (is_short_of_memory ? std::min(window, buffered_chunks() - kShortRequestChunks + 1) : window);

  while (const auto range = stream.next_request(std::min(end, object.chunks()), request_chunks)) {
    const auto job = [this, object, file, range = *range] {
      --file->queued_requests;
      const Fetcher::FetchOptions options{
          .allow_overflow = true,
          .is_for_reader = true,
          .is_read_soon = std::bind_front(&LargeFilePrefetcher::is_read_soon, this)};
      // A reader that needs these chunks will meet the same error, and report it.
      if (fetcher_.fetch(object, range, options, scheduler_.stopping()) == Fetcher::FetchStatus::no_room) {
        file->last_no_room = runner_.clock().now();
      }
    };
    if (!fetcher_.scheduler_for(object, range->first)
             .try_submit(Priority::readahead, request_weight(range->count * kChunkBytes), job)) {
      return 0;
    }
    ++file->queued_requests;
    stream.record_request(*range);
  }
  return end - std::min(end, object.chunks());
}

std::optional<Object> LargeFilePrefetcher::Readers::shard_after(const Object& object) {
  const MutexLock lock(mutex);
  const auto next = std::ranges::upper_bound(shards, object.key, {}, &Object::key);
  return next != shards.end() ? std::optional(*next) : std::nullopt;
}

void LargeFilePrefetcher::read_ahead_in_next_shard(const Object& next, std::uint64_t chunks,
                                                   std::uint64_t window) {
  const std::string id = next.id();
  Shard& shard = shard_of(id);
  const MutexLock lock(shard.mutex);
  const FilePtr file = file_for(shard, next, id);
  // Otherwise the shard has a reader of its own, such as another rank.
  if (file->chunks_read < kChunksPastHeader) {
    const auto known =
        std::ranges::find_if(file->streams, [](const auto& stream) { return stream.is_continued_by(0); });
    SequentialStream& stream = known != file->streams.end() ? *known : file->streams.emplace_back(0);
    stream.set_window(window);
    read_ahead(next, file, stream, chunks);
  }
}

void LargeFilePrefetcher::prefetch_whole_file(const Object& object, std::uint64_t chunk,
                                              const std::shared_ptr<Readers>& readers) {
  if (!readers->may_start_prefetch()) {
    return;
  }
  const auto task = [this, object, chunk, readers](BulkFetch& bulk_fetch,
                                                   const auto& may_continue) -> Result<> {
    std::vector<Object> shards = list_shards(object, scheduler_.stopping()).value_or({});
    {
      const MutexLock lock(readers->mutex);
      readers->shards = shards;
    }
    FL_TRY(bulk_fetch.add(object, chunk, may_continue));
    // The shards after this one come first.
    std::ranges::rotate(shards, std::ranges::upper_bound(shards, object.key, {}, &Object::key));
    for (const Object& shard : shards) {
      FL_TRY(shard.key == object.key ? Result<>() : bulk_fetch.add(shard, 0, may_continue));
    }
    return {};
  };
  // A reader that does nothing else is served by readahead. Fetching further ahead would take the requests
  // that it waits for, and spill into the page cache at the cost of its processor time.
  const auto is_ahead = [readers, &clock = runner_.clock()] {
    return readers->sequential_waits > 0 ||
           clock.now() - readers->last_sequential_read.load() < kBusyReaderInterval;
  };
  runner_.start(readers,
                {.protected_prefix = record_prefix_of_folder(object.origin, parent_prefix(object.key)),
                 .task = task,
                 .is_read_soon = std::bind_front(&LargeFilePrefetcher::is_read_soon, this),
                 .is_ahead = is_ahead});
}

/// Empty unless the object is one of several shards of a model.
Result<std::vector<Object>> LargeFilePrefetcher::list_shards(const Object& object, const Cancel& cancel) {
  std::vector<Object> shards;
  const std::string_view name = object.name();
  if (const std::optional<std::string> pattern = is_weights(name) ? shard_pattern(name) : std::nullopt) {
    const std::string folder(parent_prefix(object.key));
    const std::vector<ListingEntry> entries =
        FL_TRY(catalog_.files_starting_with(folder, pattern->substr(0, pattern->find('#')), cancel));
    for (const ListingEntry& entry : entries) {
      if (are_shards_of_one_model(name, entry.name)) {
        shards.push_back(object_for(object.origin, folder, entry));
      }
    }
  }
  std::ranges::sort(shards, {}, &Object::key);
  return shards;
}

}  // namespace feedline
