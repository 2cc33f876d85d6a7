// This folder fetches ahead what a program reads as it starts. Such a program asks for one small file after
// another, so no guess helps it, but it does the same each time. A StartTracker records the steps of each
// start (here), and the RecordingStore keeps them. When a later start takes the same steps, a ReplayPlanner
// says which to take ahead of it.
//
// A recording has names, and no versions. A replay looks each name up as the job would, so it can't bring
// back the past, and reaches only what the job's own credentials may read.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/clock.h"

namespace feedline::replay {

/// The numbers are stored.
enum class StepKind : std::uint8_t {
  lookup,
  listing,
  read,
  stream,  ///< The file's later reads are left to readahead, and are not recorded.
};

struct Step {
  StepKind kind = StepKind::read;
  std::uint32_t chunk = 0;  ///< Of a read.
  std::string path;         ///< A key, or for a listing a prefix.

  bool operator==(const Step&) const = default;
};

/// Equal for equal steps.
std::uint64_t id_of_step(StepKind kind, std::string_view path, std::uint64_t chunk = 0);
inline std::uint64_t id_of(const Step& step) {
  return id_of_step(step.kind, step.path, step.chunk);
}

/// A start of Python with PyTorch and transformers has about 3,000 steps.
inline constexpr std::size_t kMaxSteps = 16'384;

/// The steps of one start, in order, each once.
struct Recording {
  std::uint64_t id = 0;
  WallTime used;  ///< When a start last took these steps.
  std::vector<Step> steps;

  bool operator==(const Recording&) const = default;
};

/// The different starts that a folder has seen, the latest first.
using Recordings = std::vector<Recording>;

inline constexpr std::size_t kMaxRecordings = 16;
inline constexpr std::size_t kMaxStepsOfAllRecordings = 3 * kMaxSteps;

/// Adds a recording unless another has nearly all of its steps, and drops those that it replaces or that
/// exceed the limits. Returns whether anything has changed.
bool add_recording(Recordings& recordings, Recording added);

/// docs/disk-formats.md has the format. Bytes that are damaged, or of another version, have no recordings.
std::string encode(const Recordings& recordings);
Recordings decode(std::string_view bytes);

}  // namespace feedline::replay
