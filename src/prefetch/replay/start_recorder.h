#pragma once

#include <unordered_map>
#include <unordered_set>

#include "prefetch/replay/recording.h"

namespace feedline::replay {

/// Turns the requests of one start into steps. Each method returns whether it has added one. Not thread-safe.
class StartRecorder {
 public:
  /// Of a file that is read from front to back, this many chunks are recorded.
  static constexpr std::uint64_t kMaxChunksInARow = 64;

  /// Reading this much of a model's weights makes LargeFilePrefetcher fetch the rest.
  static constexpr std::uint64_t kMaxChunksOfWeights = 16;

  /// Only the first lookup in a folder is a step, unless `is_probe` says that the folder has no listing.
  bool add_lookup(const std::string& prefix, const std::string& name, bool is_probe);
  bool add_listing(const std::string& prefix);
  bool add_read(const std::string& key, std::uint64_t chunk);

  [[nodiscard]] const std::vector<Step>& steps() const { return steps_; }
  [[nodiscard]] std::size_t reads() const { return reads_; }

 private:
  bool add(StepKind kind, const std::string& path, std::uint64_t chunk = 0);
  [[nodiscard]] bool ends_long_run(const std::string& key, std::uint64_t chunk) const;

  std::vector<Step> steps_;
  std::size_t reads_ = 0;
  std::unordered_set<std::uint64_t> seen_;  // The IDs of the steps, and of what has been left out.
  std::unordered_map<std::string, std::uint64_t> chunks_of_weights_;
};

}  // namespace feedline::replay
