#include "prefetch/large_file_prefetcher.h"

#include <array>

#include "prefetch/readahead_policy.h"

namespace feedline {
namespace {

/// The kernel sends a reader's requests concurrently, so they may arrive this many chunks out of order.
constexpr std::uint64_t kMaxReorderChunks = 4;

/// Each worker of a loader may read its own part of one file. But with streams too close together, a random
/// read would often seem to continue one.
constexpr std::uint64_t kChunksPerStream = 64;
constexpr std::uint64_t kMinStreams = 16;
constexpr std::uint64_t kMaxStreams = 1024;

/// A reader that has read this many chunks of a model's weights wants more than the header. A header takes a
/// chunk or two, and the kernel reads four around a fault in a mapping.
constexpr std::uint64_t kChunksPastHeader = 6;

/// The readahead window, in chunks, when they begin to wait in the overflow cache, and its least size.
constexpr std::uint64_t kFirstOverflowWindow = 32;
constexpr std::uint64_t kMinOverflowWindow = 4;

/// The kernel's concurrent reads all meet the same gap in the readahead.
constexpr Duration kRewindInterval = 100ms;

/// This many seeks mean random access. Reading a footer, an index and a few records takes fewer.
constexpr std::uint64_t kJumpsOfRandomAccess = 8;

/// The whole file is worth fetching only for a reader that has already wanted 1/128 of it.
constexpr std::uint64_t kShareOfRandomAccess = 128;

/// These say when readers are well supplied: this much waits for them in memory, and they have read, but not
/// missed, within this time.
constexpr std::uint64_t kAmpleUnreadBytes = 64 * kMiB;
constexpr Duration kBusyReaderInterval = 50ms;

/// A file's access pattern is forgotten after a pause of this length.
constexpr Duration kTrackedFileLifetime = 30s;

constexpr std::uint64_t kTrackedFilesPerShard = 64;
constexpr std::uint64_t kMaxTrackedModels = 4096;

/// The name with its shard number replaced by "#". Nothing unless the name says that it is one of several
/// shards, since other numbered files are usually the checkpoints of one run.
std::optional<std::string> shard_pattern(std::string_view name) {
  if (!name.contains("-of-") && !name.starts_with("consolidated.")) {
    return std::nullopt;
  }
  const std::size_t end = name.contains("-of-") ? name.rfind("-of-") : name.rfind('.');
  const std::size_t start = name.substr(0, end).find_last_not_of("0123456789") + 1;
  return std::string(name).replace(start, end - start, "#");
}

}  // namespace

bool is_weights(std::string_view name) {
  constexpr std::array kSuffixes{".safetensors", ".gguf", ".pt", ".pth", ".ckpt", ".onnx", ".distcp"};
  const std::string lower = lower_case(name);
  return (lower.ends_with(".bin") && lower.contains("model")) ||
         std::ranges::any_of(kSuffixes, [&](const char* suffix) { return lower.ends_with(suffix); });
}

bool are_shards_of_one_model(std::string_view left, std::string_view right) {
  const std::optional<std::string> pattern = shard_pattern(left);
  return pattern && pattern == shard_pattern(right);
}

LargeFilePrefetcher::LargeFilePrefetcher(Catalog& catalog, Fetcher& fetcher, Scheduler& scheduler,
                                         PrefetchRunner& runner)
    : catalog_(catalog),
      fetcher_(fetcher),
      scheduler_(scheduler),
      runner_(runner),
      readers_by_model_(kMaxTrackedModels) {}

LargeFilePrefetcher::Shard::Shard() : files(kTrackedFilesPerShard) {}

void LargeFilePrefetcher::record_read(const Object& object, std::uint64_t chunk, bool missed) {
  const std::string id = object.id();
  Shard& shard = shards_.at(std::hash<std::string>()(id) % shards_.size());
  const MutexLock lock(shard.mutex);
  const std::shared_ptr<TrackedFile> file = file_for(shard, object, id);
  file->readers->record_read();
  SequentialStream& stream = advance_stream(object, *file, chunk);
  if (missed) {
    file->last_miss = runner_.clock().now();
    file->readers->record_miss();
  } else if (runner_.clock().now() - file->last_miss > kTrackedFileLifetime && stream.requested_until == 0) {
    return;
  }
  adapt_to_overflow(object, *file, stream, chunk, missed);
  read_ahead(object, file, stream);
  const bool weights = is_weights(object.name());
  const bool is_random =
      file->jumps >= kJumpsOfRandomAccess && file->chunks_read >= object.chunks() / kShareOfRandomAccess;
  if (missed && (weights ? file->chunks_read >= kChunksPastHeader : is_random)) {
    prefetch_whole_file(object, chunk, file->readers);
  }
}

std::shared_ptr<LargeFilePrefetcher::TrackedFile> LargeFilePrefetcher::file_for(Shard& shard,
                                                                                const Object& object,
                                                                                const std::string& id) {
  if (const auto* known = shard.files.find(id);
      known != nullptr && (*known)->readers->idle_for() < kTrackedFileLifetime) {
    return *known;
  }
  const std::string_view folder = parent_prefix(object.key);
  const std::optional<std::string> pattern = shard_pattern(object.name());
  const std::string model = pattern && is_weights(*pattern) ? std::string(folder) + *pattern : id;
  const MutexLock lock(mutex_);
  const std::shared_ptr<ReaderActivity>* readers = readers_by_model_.find(model);
  const auto file = std::make_shared<TrackedFile>();
  file->readers = readers != nullptr
                      ? *readers
                      : readers_by_model_.put(model, std::make_shared<ReaderActivity>(runner_.clock()));
  return shard.files.put(id, file);
}

LargeFilePrefetcher::SequentialStream& LargeFilePrefetcher::advance_stream(const Object& object,
                                                                           TrackedFile& file,
                                                                           std::uint64_t chunk) {
  const auto stream = std::ranges::find_if(file.streams, [&](const SequentialStream& known) {
    return chunk <= known.head + kMaxReorderChunks &&
           chunk + std::min(kMaxReorderChunks, known.length) >= known.head;
  });
  if (stream == file.streams.end()) {
    if (file.streams.size() == std::clamp(object.chunks() / kChunksPerStream, kMinStreams, kMaxStreams)) {
      file.streams.erase(file.streams.begin());
    }
    ++file.jumps;
    ++file.chunks_read;
    return file.streams.emplace_back(chunk);
  }
  const std::uint64_t advance = std::max(chunk, stream->head) - stream->head;
  stream->head += advance;
  stream->length += advance;
  file.chunks_read += advance;
  std::rotate(stream, stream + 1, file.streams.end());
  return file.streams.back();
}

/// While chunks wait in the overflow cache, the window grows with each read, and is halved if the reader
/// meets a chunk that found no room there.
void LargeFilePrefetcher::adapt_to_overflow(const Object& object, TrackedFile& file, SequentialStream& stream,
                                            std::uint64_t chunk, bool missed) {
  FetchResources& resources = fetcher_.resources();
  if (!file.overflows && !(missed && resources.write_queue_of(object).was_slow())) {
    return;
  }
  const std::uint64_t max_window =
      std::max(resources.overflow.unread_limit() / kChunkBytes * 3 / 4, kMinOverflowWindow);
  file.overflow_window =
      std::min(file.overflow_window == 0 ? kFirstOverflowWindow : file.overflow_window + 1, max_window);
  const Instant now = runner_.clock().now();
  if (missed && chunk < stream.requested_until && now - file.last_rewind > kRewindInterval &&
      !fetcher_.is_in_flight(object, chunk)) {
    file.last_rewind = now;
    file.overflow_window = std::max(file.overflow_window / 2, kMinOverflowWindow);
    stream.requested_until = stream.head + 1;
  }
}

void LargeFilePrefetcher::read_ahead(const Object& object, const std::shared_ptr<TrackedFile>& file,
                                     SequentialStream& stream) {
  const bool is_sample = object.size <= kMaxSampleBytes;
  // While the whole file is being prefetched, readahead starts at once, so that the chunks after a seek come
  // first.
  const bool is_prefetching_all = !file->readers->may_start_prefetch();
  if (!is_prefetching_all && stream.length < (is_sample ? 2 : kChunksBeforeReadahead)) {
    return;
  }
  const std::uint64_t window =
      is_sample ? object.chunks() : readahead_window(stream.length, scheduler_.window());
  const std::uint64_t end = std::min(
      stream.head + (file->overflows ? std::min(window, file->overflow_window) : window), object.chunks());
  // A reader that has only just begun would catch up with one long request, so it gets several short
  // requests.
  const std::uint64_t request_chunks =
      stream.length < kChunksPerGroup || file->overflows ? kChunksPerGroup / 4 : kChunksPerGroup;
  stream.requested_until = std::max(stream.requested_until, stream.head + 1);
  while (stream.requested_until < end) {
    const ChunkRange range{.first = stream.requested_until,
                           .count = request_chunks - (stream.requested_until % request_chunks)};
    const auto job = [this, object, file, range] {
      // A reader that needs these chunks will meet the same error, and report it.
      const auto status =
          fetcher_.fetch(object, range, {.allow_overflow = true, .is_for_reader = true, .is_read_soon = true},
                         scheduler_.stopping());
      file->overflows = status && status != Fetcher::FetchStatus::cached;
    };
    if (!fetcher_.scheduler_for(object, range.first)
             .try_submit(Priority::readahead, request_weight(range.count * kChunkBytes), job)) {
      return;
    }
    stream.requested_until += range.count;
  }
}

void LargeFilePrefetcher::prefetch_whole_file(const Object& object, std::uint64_t chunk,
                                              const std::shared_ptr<ReaderActivity>& readers) {
  if (!readers->may_start_prefetch()) {
    return;
  }
  const std::string folder(parent_prefix(object.key));
  const auto task = [this, object, chunk, folder](BulkFetch& bulk_fetch,
                                                  const auto& may_continue) -> Result<> {
    FL_TRY(bulk_fetch.add(object, chunk, may_continue));
    const std::string_view name = object.name();
    const std::optional<std::string> pattern = is_weights(name) ? shard_pattern(name) : std::nullopt;
    if (!pattern) {
      return {};
    }
    std::vector<ListingEntry> shards = FL_TRY(catalog_.files_starting_with(
        folder, pattern->substr(0, pattern->find('#')), [&] { return !may_continue(); }));
    // The shards after this one come first.
    std::ranges::sort(shards, {}, [&](const ListingEntry& shard) {
      return std::pair(shard.name < name, std::string_view(shard.name));
    });
    for (const ListingEntry& shard : shards) {
      if (shard.name != name && are_shards_of_one_model(name, shard.name)) {
        FL_TRY(bulk_fetch.add(object_for(object.origin, folder, shard), 0, may_continue));
      }
    }
    return {};
  };
  // Readers that read all the time and never wait are served by readahead. Fetching further ahead of them
  // would only spill into the page cache, at the cost of their own processor time.
  const auto is_ahead = [readers, &buffer = fetcher_.resources().prefetched] {
    return buffer.bytes() > kAmpleUnreadBytes && readers->idle_for() < kBusyReaderInterval &&
           readers->time_since_miss() > kBusyReaderInterval;
  };
  runner_.start(readers, {.protected_prefix = record_prefix_of_folder(object.origin, folder),
                          .task = task,
                          .is_read_soon = is_weights(object.name()),
                          .is_ahead = is_ahead});
}

}  // namespace feedline
