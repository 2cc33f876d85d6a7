#include "prefetch/replay/start_recorder.h"

#include <algorithm>
#include <ranges>

#include "prefetch/model_shards.h"

namespace feedline::replay {

bool StartRecorder::add_lookup(const std::string& prefix, const std::string& name, bool is_probe) {
  const bool is_first = seen_.insert(id_of_step(StepKind::lookup, prefix)).second;
  return (is_first || is_probe) && add(StepKind::lookup, prefix + name);
}

bool StartRecorder::add_listing(const std::string& prefix) {
  return add(StepKind::listing, prefix);
}

bool StartRecorder::add_read(const std::string& key, std::uint64_t chunk) {
  const std::uint64_t id = id_of_step(StepKind::read, key, chunk);
  if (seen_.contains(id)) {
    return false;
  }
  const bool is_stream =
      is_weights(key) ? ++chunks_of_weights_[key] > kMaxChunksOfWeights : ends_long_run(key, chunk);
  if (is_stream) {
    seen_.insert(id);
    return add(StepKind::stream, key);
  }
  ++reads_;
  return add(StepKind::read, key, chunk);
}

bool StartRecorder::add(StepKind kind, const std::string& path, std::uint64_t chunk) {
  if (steps_.size() == kMaxSteps || !seen_.insert(id_of_step(kind, path, chunk)).second) {
    return false;
  }
  steps_.push_back({.kind = kind, .chunk = static_cast<std::uint32_t>(chunk), .path = path});
  return true;
}

bool StartRecorder::ends_long_run(const std::string& key, std::uint64_t chunk) const {
  // The kernel has the last few chunks in flight together, so they may not have come yet.
  constexpr std::uint64_t kInFlight = 8;
  return chunk >= kMaxChunksInARow &&
         std::ranges::all_of(
             std::views::iota(chunk - kMaxChunksInARow, chunk - kInFlight),
             [&](std::uint64_t earlier) { return seen_.contains(id_of_step(StepKind::read, key, earlier)); });
}

}  // namespace feedline::replay
