#include "prefetch/large_file_prefetcher.h"

#include <array>

#include "prefetch/readahead_policy.h"

namespace feedline {
namespace {

/// The kernel sends a reader's requests concurrently, so they may arrive this many chunks out of order.
constexpr std::uint64_t kMaxReorderChunks = 4;
constexpr std::size_t kMaxStreams = 16;

/// A reader that has read this many chunks of a model's weights wants more than the header. A header takes a
/// chunk or two, and the kernel reads four around a fault in a mapping.
constexpr std::uint64_t kChunksPastHeader = 6;

/// The largest readahead window, in chunks, while the disk cache is full and the chunks wait in memory.
constexpr std::uint64_t kMaxOverflowWindow = 32;

/// This many seeks mean random access. Reading a footer, an index and a few records takes fewer.
constexpr std::uint64_t kJumpsOfRandomAccess = 8;

/// A file's access pattern is forgotten after a pause of this length.
constexpr Duration kTrackedFileLifetime = 30s;

constexpr std::uint64_t kMaxTrackedFiles = 1024;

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
      files_(kMaxTrackedFiles),
      readers_by_model_(kMaxTrackedFiles) {}

void LargeFilePrefetcher::record_read(const Object& object, std::uint64_t chunk, bool missed) {
  const MutexLock lock(mutex_);
  const std::shared_ptr<TrackedFile> file = file_for(object);
  file->readers->record_read();
  SequentialStream& stream = advance_stream(*file, chunk);
  if (missed) {
    file->last_miss = runner_.clock().now();
  } else if (runner_.clock().now() - file->last_miss > kTrackedFileLifetime && stream.requested_until == 0) {
    return;
  }
  read_ahead(object, file, stream);
  const bool weights = is_weights(object.name());
  if (missed && (weights ? file->chunks_read >= kChunksPastHeader : file->jumps >= kJumpsOfRandomAccess)) {
    prefetch_whole_file(object, chunk, file->readers);
  }
}

std::shared_ptr<LargeFilePrefetcher::TrackedFile> LargeFilePrefetcher::file_for(const Object& object) {
  const std::string id = object.id();
  if (const auto* known = files_.find(id);
      known != nullptr && (*known)->readers->idle_for() < kTrackedFileLifetime) {
    return *known;
  }
  const std::string_view folder = parent_prefix(object.key);
  const std::optional<std::string> pattern = shard_pattern(object.name());
  const std::string model = pattern && is_weights(*pattern) ? std::string(folder) + *pattern : id;
  const std::shared_ptr<ReaderActivity>* readers = readers_by_model_.find(model);
  const auto file = std::make_shared<TrackedFile>();
  file->readers = readers != nullptr
                      ? *readers
                      : readers_by_model_.put(model, std::make_shared<ReaderActivity>(runner_.clock()));
  return files_.put(id, file);
}

LargeFilePrefetcher::SequentialStream& LargeFilePrefetcher::advance_stream(TrackedFile& file,
                                                                           std::uint64_t chunk) {
  const auto stream = std::ranges::find_if(file.streams, [&](const SequentialStream& known) {
    return chunk <= known.head + kMaxReorderChunks &&
           chunk + std::min(kMaxReorderChunks, known.length) >= known.head;
  });
  if (stream == file.streams.end()) {
    if (file.streams.size() == kMaxStreams) {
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

void LargeFilePrefetcher::read_ahead(const Object& object, const std::shared_ptr<TrackedFile>& file,
                                     SequentialStream& stream) {
  const bool is_sample = object.size <= kMaxSampleBytes;
  // While the whole file is being prefetched, readahead starts at once, so that the chunks after a seek come
  // first.
  const bool is_prefetching_all = !file->readers->may_start_prefetch();
  if (!is_prefetching_all && stream.length < (is_sample ? 2 : kChunksBeforeReadahead)) {
    return;
  }
  const std::uint64_t window = is_sample ? object.chunks() : readahead_window(stream.length);
  const std::uint64_t end = std::min(
      stream.head + (file->overflows ? std::min(window, kMaxOverflowWindow) : window), object.chunks());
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
      const auto status = fetcher_.fetch(object, range, {.allow_overflow = true}, scheduler_.stopping());
      file->overflows = status == Fetcher::FetchStatus::no_room;
    };
    if (!scheduler_.try_submit(Priority::readahead, request_weight(range.count * kChunkBytes), job)) {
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
    const TimedListing listed = is_weights(name) ? catalog_.last_listing(folder) : TimedListing();
    // Sorted so that the shards after this one come first.
    std::map<std::pair<bool, std::string_view>, std::size_t> shards;
    for (std::size_t index = 0; listed.listing && index < listed.listing->size(); ++index) {
      const std::string_view other = listed.listing->name_at(index);
      if (listed.listing->kind_at(index) == EntryKind::file && other != name &&
          are_shards_of_one_model(name, other)) {
        shards[{other < name, other}] = index;
      }
    }
    for (const auto& [order, index] : shards) {
      FL_TRY(bulk_fetch.add(object_for(object.origin, folder, listed.listing->at(index)), 0, may_continue));
    }
    return {};
  };
  runner_.start(readers, record_prefix_of_folder(object.origin, folder), task);
}

}  // namespace feedline
