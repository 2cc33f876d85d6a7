// Follows a start through the recordings that it resembles.
//
// Each recording has a score. It rises by one for each step that the job takes where the recording has it,
// and decays with each other read. The recording with the highest score is replayed, ahead of the job by a
// multiple of that score. So a replay that matches is soon far ahead, and one that stops matching ends.
//
// Programs that share an interpreter begin alike. A step that a rival recording lacks is therefore taken
// ahead only by a multiple of the lead over that rival.
#pragma once

#include <span>
#include <unordered_map>
#include <unordered_set>

#include "prefetch/replay/recording.h"

namespace feedline::replay {

/// Not thread-safe.
class ReplayPlanner {
 public:
  static constexpr double kStepsAheadPerMatch = 8;

  /// A start takes under a thousand steps a second, so this covers several round trips.
  static constexpr std::size_t kMaxStepsAhead = 512;

  explicit ReplayPlanner(Recordings recordings);

  /// The job has taken this step for the first time.
  void observe(const Step& step);

  [[nodiscard]] bool is_matching() const { return best() != nullptr; }

  /// Whether the replay has reached this step, so that the job needs no guess at what follows it.
  [[nodiscard]] bool covers(std::uint64_t step_id) const;

  /// The next step that is due, or several reads that one request can fetch. Empty if none is due. They
  /// stay due until `advance`.
  [[nodiscard]] std::span<const Step> next() const;
  void advance(std::size_t steps);

 private:
  struct Candidate {
    std::vector<Step> steps;
    std::unordered_map<std::uint64_t, std::size_t> positions;  // By the ID of a step.
    std::unordered_set<std::string> streams;
    double score = 0;
    std::size_t last_seen = 0;  // The position of the job's last step that this recording has.

    // The job has taken the step before `job`. The steps from `begin` up to `end` have been taken ahead.
    std::size_t job = 0;
    std::size_t begin = 0;
    std::size_t end = 0;
  };

  /// Null unless one matches.
  [[nodiscard]] const Candidate* best() const;
  [[nodiscard]] bool is_due(const Candidate& leader, std::size_t position) const;

  std::vector<Candidate> candidates_;  // The latest first.
};

}  // namespace feedline::replay
