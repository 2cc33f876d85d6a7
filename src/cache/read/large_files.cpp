#include "cache/read/large_files.h"

#include <array>

#include "cache/read/epochs.h"

namespace feedline {
namespace {

/// The kernel sends a reader's requests side by side, so they arrive this far out of order.
constexpr std::uint64_t kDisorder = 4;
constexpr std::size_t kMaxStreams = 16;

/// A header takes a chunk or two, and the kernel reads four around a fault in a mapping.
constexpr std::uint64_t kChunksToReadAhead = 3;
constexpr std::uint64_t kChunksPastHeader = 6;

/// The window, in chunks: per chunk that was read, at most, and at most if it has to be held in memory.
constexpr std::uint64_t kWindowGrowth = 6;
constexpr std::uint64_t kMaxWindow = 256;
constexpr std::uint64_t kMaxPassingWindow = 32;

/// A footer, an index and a few records take fewer jumps than this.
constexpr std::uint64_t kJumpsToGuess = 8;

/// What was learnt of a file's readers no longer holds after such a pause.
constexpr Duration kForgetAfter = 30s;

constexpr std::uint64_t kMaxFiles = 1024;

/// A name with the number of its shard as a mark. Nothing unless it counts shards, since numbered files that
/// don't are usually the checkpoints of one run.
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

LargeFiles::LargeFiles(Catalog& catalog, Fetcher& fetcher, Scheduler& scheduler, Guesses& guesses)
    : catalog_(catalog),
      fetcher_(fetcher),
      scheduler_(scheduler),
      guesses_(guesses),
      files_(kMaxFiles),
      audiences_(kMaxFiles) {}

void LargeFiles::note_read(const Object& object, std::uint64_t chunk, bool missed) {
  const MutexLock lock(mutex_);
  const std::shared_ptr<File> file = file_for(object);
  file->audience->note_read();
  Stream& stream = follow(*file, chunk);
  if (missed) {
    file->last_miss = SteadyClock::now();
  } else if (SteadyClock::now() - file->last_miss > kForgetAfter && stream.asked_until == 0) {
    return;
  }
  read_ahead(object, file, stream);
  const bool weights = is_weights(std::string_view(object.key).substr(parent_prefix(object.key).size()));
  if (missed && (weights ? file->chunks_read >= kChunksPastHeader : file->jumps >= kJumpsToGuess)) {
    guess_whole(object, chunk, file->audience);
  }
}

std::shared_ptr<LargeFiles::File> LargeFiles::file_for(const Object& object) {
  const std::string id = object.id();
  if (const auto* known = files_.find(id);
      known != nullptr && (*known)->audience->idle_for() < kForgetAfter) {
    return *known;
  }
  const std::string_view folder = parent_prefix(object.key);
  const std::optional<std::string> pattern =
      shard_pattern(std::string_view(object.key).substr(folder.size()));
  const std::string model = pattern && is_weights(*pattern) ? std::string(folder) + *pattern : id;
  const std::shared_ptr<Audience>* audience = audiences_.find(model);
  const auto file = std::make_shared<File>();
  file->audience = audience != nullptr ? *audience : audiences_.put(model, std::make_shared<Audience>());
  return files_.put(id, file);
}

LargeFiles::Stream& LargeFiles::follow(File& file, std::uint64_t chunk) {
  const auto stream = std::ranges::find_if(file.streams, [&](const Stream& known) {
    return chunk <= known.head + kDisorder && chunk + std::min(kDisorder, known.length) >= known.head;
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

void LargeFiles::read_ahead(const Object& object, const std::shared_ptr<File>& file, Stream& stream) {
  const bool sample = object.size <= kMaxSampleBytes;
  // Once the whole file is on its way, what a reader has jumped to may as well come first.
  const bool guessed = !file->audience->is_open_to_a_guess();
  if (!guessed && stream.length < (sample ? 2 : kChunksToReadAhead)) {
    return;
  }
  const std::uint64_t window = sample ? object.chunks() : stream.length * kWindowGrowth;
  const std::uint64_t end = std::min(
      stream.head + std::min(window, file->passing ? kMaxPassingWindow : kMaxWindow), object.chunks());
  // A reader that has only just begun would catch up with one long request, so it gets several short ones.
  const std::uint64_t group = stream.length < kGroupChunks || file->passing ? kGroupChunks / 4 : kGroupChunks;
  stream.asked_until = std::max(stream.asked_until, stream.head + 1);
  while (stream.asked_until < end) {
    const Run run{.first = stream.asked_until, .count = group - (stream.asked_until % group)};
    const auto job = [this, object, file, run] {
      // A reader that needs these chunks will meet the same error, and report it.
      const auto outcome = fetcher_.fetch(object, run, {.may_pass = true}, scheduler_.stopping());
      file->passing = outcome == Fetcher::Outcome::no_room;
    };
    if (!scheduler_.try_submit(Priority::read_ahead, weight_of(run.count * kChunkBytes), job)) {
      return;
    }
    stream.asked_until += run.count;
  }
}

void LargeFiles::guess_whole(const Object& object, std::uint64_t chunk,
                             const std::shared_ptr<Audience>& audience) {
  if (!audience->is_open_to_a_guess()) {
    return;
  }
  const std::string folder(parent_prefix(object.key));
  const auto plan = [this, object, chunk, folder](Sweep& sweep, const auto& may_go_on) -> Result<> {
    FL_TRY(sweep.add(object, chunk, may_go_on));
    const std::string name = object.key.substr(folder.size());
    const Listed listed = is_weights(name) ? catalog_.last_listing(folder) : Listed();
    std::map<std::pair<bool, std::string_view>, std::size_t>
        shards;  // Those that follow this one come first.
    for (std::size_t index = 0; listed.listing && index < listed.listing->size(); ++index) {
      const std::string_view other = listed.listing->name_at(index);
      if (listed.listing->kind_at(index) == Kind::file && other != name &&
          are_shards_of_one_model(name, other)) {
        shards[{other < name, other}] = index;
      }
    }
    for (const auto& [order, index] : shards) {
      FL_TRY(sweep.add(object_for(object.origin, folder, listed.listing->at(index)), 0, may_go_on));
    }
    return {};
  };
  guesses_.start(audience, keys_under(object.origin, folder), plan);
}

}  // namespace feedline
