#include "prefetch/replay/replay_planner.h"

#include <algorithm>

#include "core/object.h"

namespace feedline::replay {
namespace {

/// Threads and the kernel's readahead reorder steps, and its page cache hides some.
constexpr std::size_t kMaxReorder = 64;

/// A replay at full speed ends after about 30 reads that it lacks, and goes on if one in ten is new.
constexpr double kDecay = 0.875;
constexpr double kMaxScore = 128;

}  // namespace

ReplayPlanner::ReplayPlanner(Recordings recordings) {
  for (Recording& recording : recordings) {
    Candidate& candidate = candidates_.emplace_back(Candidate{.steps = std::move(recording.steps)});
    for (std::size_t position = 0; const Step& step : candidate.steps) {
      candidate.positions.emplace(id_of(step), position++);
      if (step.kind == StepKind::stream) {
        candidate.streams.insert(step.path);
      }
    }
  }
}

void ReplayPlanner::observe(const Step& step) {
  const std::uint64_t id = id_of(step);
  for (Candidate& candidate : candidates_) {
    const auto found = candidate.positions.find(id);
    bool matches = false;
    if (found != candidate.positions.end()) {
      const std::size_t position = found->second;
      const std::size_t last_seen = std::exchange(candidate.last_seen, position);
      const bool was_ahead = candidate.begin <= position && position < candidate.end;
      matches = was_ahead || std::max(position, last_seen) - std::min(position, last_seen) <= kMaxReorder;
      if (was_ahead) {
        candidate.job = std::max(candidate.job, position + 1);
      } else if (matches) {
        const bool goes_on = position >= candidate.end && position - candidate.end <= kMaxReorder;
        candidate.begin = goes_on ? candidate.begin : position;
        candidate.job = candidate.end = position + 1;
      }
    }
    if (matches) {
      candidate.score = std::min(candidate.score + 1, kMaxScore);
    } else if (step.kind == StepKind::read) {
      candidate.score *= kDecay;
    }
  }
}

bool ReplayPlanner::covers(std::uint64_t step_id) const {
  const Candidate* leader = best();
  if (leader == nullptr) {
    return false;
  }
  const auto found = leader->positions.find(step_id);
  return found != leader->positions.end() && leader->begin <= found->second && found->second < leader->end &&
         !leader->streams.contains(leader->steps[found->second].path);
}

std::span<const Step> ReplayPlanner::next() const {
  const Candidate* leader = best();
  if (leader == nullptr || !is_due(*leader, leader->end)) {
    return {};
  }
  const std::span<const Step> rest = std::span(leader->steps).subspan(leader->end);
  const auto continues = [&](const Step& step, std::size_t distance) {
    return step.kind == StepKind::read && rest.front().kind == StepKind::read &&
           step.path == rest.front().path && step.chunk == rest.front().chunk + distance &&
           step.chunk % kChunksPerGroup != 0;
  };
  std::size_t count = 1;
  while (count < rest.size() && continues(rest[count], count)) {
    ++count;
  }
  return rest.first(count);
}

void ReplayPlanner::advance(std::size_t steps) {
  candidates_[best() - candidates_.data()].end += steps;
}

const ReplayPlanner::Candidate* ReplayPlanner::best() const {
  const auto found = std::ranges::max_element(candidates_, {}, &Candidate::score);
  return found != candidates_.end() && found->score >= 1 ? &*found : nullptr;
}

bool ReplayPlanner::is_due(const Candidate& leader, std::size_t position) const {
  if (position >= leader.steps.size() || position - leader.job >= kMaxStepsAhead) {
    return false;
  }
  const std::uint64_t id = id_of(leader.steps[position]);
  double credit = leader.score;
  for (const Candidate& rival : candidates_) {
    if (leader.steps[position].kind != StepKind::lookup && !rival.positions.contains(id)) {
      credit = std::min(credit, 1 + leader.score - rival.score);
    }
  }
  return static_cast<double>(position - leader.job) < kStepsAheadPerMatch * credit;
}

}  // namespace feedline::replay
