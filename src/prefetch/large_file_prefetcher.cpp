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

/// This many seeks mean random access. Taking a few clips from a video, or a few records through an index,
/// takes fewer.
constexpr std::uint64_t kJumpsOfRandomAccess = 32;

/// The whole file is worth fetching only for a reader that has already wanted 1/128 of it.
constexpr std::uint64_t kShareOfRandomAccess = 128;

/// A reader of a whole file has made this many seeks at most: to the header, and to the first tensor.
constexpr std::uint64_t kJumpsOfSequentialAccess = 2;

/// A file's access pattern is forgotten after a pause of this length.
constexpr Duration kTrackedFileLifetime = 30s;

constexpr std::uint64_t kTrackedFilesPerShard = 64;
constexpr std::uint64_t kMaxTrackedModels = 4096;

}  // namespace

LargeFilePrefetcher::LargeFilePrefetcher(std::string root, Catalog& catalog, Fetcher& fetcher,
                                         Scheduler& scheduler, PrefetchRunner& runner)
    : root_(std::move(root)),
      catalog_(catalog),
      fetcher_(fetcher),
      scheduler_(scheduler),
      runner_(runner),
      readers_by_model_(kMaxTrackedModels),
      series_by_pattern_(kMaxTrackedModels) {}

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
  const std::uint64_t earlier_jumps = file->jumps;
  SequentialStream& stream = advance_stream(object, *file, chunk);
  stream.count_bytes(length);
  if (file->jumps > earlier_jumps) {
    file->score.record_read(missed);
  }
  const bool starts_a_shard = follow_series(object, *file, {.offset = offset, .length = length});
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

  // Readahead starts at once while a model is being prefetched, so that the chunks after a seek come
  // first, for a reader of weights that asks for more than a header, and for a reader of shards.
  const bool starts_at_once = (file->is_weights && !readers.may_start_prefetch()) || starts_a_shard ||
                              (offset == 0 && length == kChunkBytes && file->is_weights);
  const bool is_sample = object.size <= kMaxSampleBytes;
  const std::uint64_t window = is_sample ? object.chunks() : stream.window();
  std::uint64_t beyond_end = 0;
  if (starts_at_once || stream.has_readahead() ||
      (is_sample ? stream.length() >= 2 : stream.deserves_readahead(is_sequential))) {
    count_reader(object, *file, stream);
    beyond_end = read_ahead(object, file, stream, window);
  }
  const bool is_past_header = file->chunks_read >= kChunksPastHeader;
  const bool is_random =
      file->jumps >= kJumpsOfRandomAccess && file->chunks_read >= object.chunks() / kShareOfRandomAccess;
  const bool goes_on = beyond_end > 0 && is_sequential;
  std::optional<Object> next = goes_on ? next_in_series(object, file) : std::nullopt;
  lock.unlock();

  if (next = goes_on && is_past_header && !next ? readers.shard_after(object) : next; next) {
    read_ahead_in_next_shard(*next, beyond_end, window);
  }
  if (file->is_weights && is_past_header && (missed || !was_past_header)) {
    prefetch_model(object, chunk, file->readers);
  } else if (!file->is_weights && missed && is_random) {
    prefetch_random_file(object, chunk, file);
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
  const std::string model = model_of(object);
  const MutexLock lock(mutex_);
  const std::shared_ptr<Readers>* readers = readers_by_model_.find(model);
  const auto file = std::make_shared<TrackedFile>();
  file->is_weights = is_weights(object.name());
  file->readers = readers != nullptr
                      ? *readers
                      : readers_by_model_.put(model, std::make_shared<Readers>(runner_.clock()));
  file->numbered = file->is_weights ? std::nullopt : NumberedName::parse(object.name());
  if (file->numbered) {
    const std::string pattern = std::string(parent_prefix(object.key)) + file->numbered->pattern();
    const std::shared_ptr<ShardSeries>* series = series_by_pattern_.find(pattern);
    file->series =
        series != nullptr ? *series : series_by_pattern_.put(pattern, std::make_shared<ShardSeries>());
  }
  return shard.files.put(id, file);
}

/// Returns whether the read starts a shard that is expected to be read to its end.
bool LargeFilePrefetcher::follow_series(const Object& object, TrackedFile& file, ByteRange range) {
  if (!file.series) {
    return false;
  }
  if (range.offset == 0 && !std::exchange(file.has_started, true)) {
    return file.series->record_start(file.numbered->number());
  }
  if (file.has_started && range.end() == object.size && file.streams.back().length() >= object.chunks()) {
    file.has_started = false;
    file.series->record_end(file.numbered->number());
  }
  return false;
}

/// A reader that is about to reach the file's end needs no share of the prefetch buffer.
void LargeFilePrefetcher::count_reader(const Object& object, TrackedFile& file, SequentialStream& stream) {
  PrefetchBuffer& buffer = fetcher_.resources().prefetched;
  PrefetchBuffer::ReaderMark& reader = stream.own_reader ? *stream.own_reader : file.reader;
  if (stream.head() + SequentialStream::kMaxReorder < object.chunks()) {
    buffer.count_reader(reader);
  } else {
    buffer.forget_reader(reader);
  }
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

/// The first call that has a guess starts its lookup, which may wait, and so returns nothing.
std::optional<Object> LargeFilePrefetcher::next_in_series(const Object& object, const FilePtr& file) {
  const std::optional<std::uint64_t> number = file->series && !file->has_sought_next
                                                  ? file->series->shard_after(file->numbered->number())
                                                  : std::nullopt;
  if (number) {
    const auto look_up = [this, object, file, name = file->numbered->with_number(*number)] {
      const std::string folder(parent_prefix(object.key));
      const std::optional<ListingEntry> entry =
          catalog_.look_up(folder, name, scheduler_.stopping()).value_or({}).entry;
      if (entry && entry->kind == EntryKind::file && entry->size > kChunkBytes) {
        const MutexLock lock(shard_of(object.id()).mutex);
        file->next_in_series = object_for(object.origin, folder, *entry);
      }
    };
    file->has_sought_next = scheduler_.try_submit(Priority::readahead, 1, look_up);
  }
  return file->next_in_series;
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

}  // namespace feedline
