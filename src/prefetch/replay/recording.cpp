#include "prefetch/replay/recording.h"

#include <algorithm>
#include <unordered_set>

#include "base/packing.h"
#include "crypto/hash.h"

namespace feedline::replay {
namespace {

constexpr std::uint64_t kFormatVersion = 1;
constexpr std::uint32_t kKinds = 4;

/// A start that adds fewer than one step in this many to a recording teaches nothing. The kernel's readahead
/// differs by about that much between runs.
constexpr std::size_t kNothingNewShare = 50;

/// A start replaces a recording if it has all but one in this many of its steps.
constexpr std::size_t kReplacedShare = 5;

/// A recording's time is kept only this exactly, so that most starts store nothing.
constexpr Duration kUseResolution = 1h;

/// Longer than any key, with its escapes.
constexpr std::size_t kMaxPathBytes = 4096;

struct RecordingHeader {
  std::uint64_t id;
  std::int64_t used;
  std::uint64_t steps;
};

/// The path's remaining bytes follow.
struct StepHeader {
  std::uint32_t chunk_and_kind;
  std::uint16_t shared_bytes;  // How much of the previous step's path this one begins with.
  std::uint16_t own_bytes;
};

/// Which names a start looks up depends on what the kernel has cached, so they don't tell starts apart.
std::unordered_set<std::uint64_t> distinctive_steps(const Recording& recording) {
  std::unordered_set<std::uint64_t> ids;
  for (const Step& step : recording.steps) {
    if (step.kind != StepKind::lookup) {
      ids.insert(id_of(step));
    }
  }
  return ids;
}

/// Drops first the recordings that save the fewest requests, and have been unused for longest.
void keep_within_limits(Recordings& recordings) {
  const auto worth = [latest = recordings.front().used](const Recording& recording) {
    return static_cast<double>(recording.steps.size()) / to_seconds(latest - recording.used + kUseResolution);
  };
  const auto add_steps = [](std::size_t sum, const Recording& recording) {
    return sum + recording.steps.size();
  };
  while (recordings.size() > kMaxRecordings ||
         std::ranges::fold_left(recordings, 0UZ, add_steps) > kMaxStepsOfAllRecordings) {
    recordings.erase(std::ranges::min_element(recordings.begin() + 1, recordings.end(), {}, worth));
  }
}

std::optional<Recording> decode_one(std::string_view& bytes) {
  const std::optional<RecordingHeader> header = unpack<RecordingHeader>(bytes);
  if (!header || header->steps > kMaxSteps || header->used < 0) {
    return std::nullopt;
  }
  Recording recording{.id = header->id, .used = WallTime(Duration(header->used))};
  for (std::string path; recording.steps.size() < header->steps;) {
    const std::optional<StepHeader> step = unpack<StepHeader>(bytes);
    if (!step || step->shared_bytes > path.size() || step->own_bytes > bytes.size() ||
        std::size_t{step->shared_bytes} + step->own_bytes > kMaxPathBytes) {
      return std::nullopt;
    }
    path.replace(step->shared_bytes, std::string::npos, bytes.substr(0, step->own_bytes));
    bytes.remove_prefix(step->own_bytes);
    recording.steps.push_back({.kind = static_cast<StepKind>(step->chunk_and_kind % kKinds),
                               .chunk = step->chunk_and_kind / kKinds,
                               .path = path});
  }
  return recording;
}

}  // namespace

std::uint64_t id_of_step(StepKind kind, std::string_view path, std::uint64_t chunk) {
  return hash64(path, (chunk * kKinds) + std::to_underlying(kind));
}

bool add_recording(Recordings& recordings, Recording added) {
  const std::unordered_set<std::uint64_t> ids = distinctive_steps(added);
  std::vector<std::uint64_t> replaced;
  for (Recording& known : recordings) {
    const std::unordered_set<std::uint64_t> known_ids = distinctive_steps(known);
    const auto common = static_cast<std::size_t>(
        std::ranges::count_if(known_ids, [&](std::uint64_t id) { return ids.contains(id); }));
    if (kNothingNewShare * (ids.size() - common) <= ids.size()) {
      if (added.used - known.used < kUseResolution) {
        return false;
      }
      known.used = added.used;
      std::ranges::stable_sort(recordings, std::greater(), &Recording::used);
      return true;
    }
    if (known.used <= added.used && kReplacedShare * (known_ids.size() - common) <= known_ids.size()) {
      replaced.push_back(known.id);
    }
  }
  std::erase_if(recordings, [&](const Recording& known) {
    return known.id == added.id || std::ranges::contains(replaced, known.id);
  });
  recordings.insert(recordings.begin(), std::move(added));
  std::ranges::stable_sort(recordings, std::greater(), &Recording::used);
  keep_within_limits(recordings);
  return true;
}

std::string encode(const Recordings& recordings) {
  std::string bytes;
  for (const Recording& recording : recordings) {
    bytes += bytes_of(RecordingHeader{.id = recording.id,
                                      .used = recording.used.time_since_epoch().count(),
                                      .steps = recording.steps.size()});
    std::string_view previous;
    for (const Step& step : recording.steps) {
      const std::string_view path = std::string_view(step.path).substr(0, kMaxPathBytes);
      const auto shared =
          static_cast<std::uint16_t>(std::ranges::mismatch(path, previous).in1 - path.begin());
      bytes += bytes_of(StepHeader{.chunk_and_kind = (step.chunk * kKinds) + std::to_underlying(step.kind),
                                   .shared_bytes = shared,
                                   .own_bytes = static_cast<std::uint16_t>(path.size() - shared)});
      bytes += path.substr(shared);
      previous = path;
    }
  }
  return pack(kFormatVersion, hash64(bytes)) + bytes;
}

Recordings decode(std::string_view bytes) {
  const std::optional<std::uint64_t> version = unpack<std::uint64_t>(bytes);
  const std::optional<std::uint64_t> hash = unpack<std::uint64_t>(bytes);
  if (version != kFormatVersion || hash != hash64(bytes)) {
    return {};
  }
  Recordings recordings;
  while (!bytes.empty() && recordings.size() < kMaxRecordings) {
    std::optional<Recording> recording = decode_one(bytes);
    if (!recording) {
      return {};
    }
    recordings.push_back(*std::move(recording));
  }
  return recordings;
}

}  // namespace feedline::replay
