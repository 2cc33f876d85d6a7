#include <gtest/gtest.h>

#include <filesystem>
#include <random>
#include <set>

#include "base/units.h"
#include "prefetch/replay/recording_store.h"
#include "prefetch/replay/replay_planner.h"
#include "prefetch/replay/start_recorder.h"
#include "support/scratch.h"

namespace feedline::replay {
namespace {

constexpr WallTime kNoon(1000h);

std::vector<Step> reads_of(const std::string& package, std::size_t count) {
  std::vector<Step> steps;
  steps.reserve(count);
  for (std::size_t number = 0; number < count; ++number) {
    steps.push_back({.path = format_text("lib/{}/module-{}.py", package, number)});
  }
  return steps;
}

std::vector<Step> followed_by(std::vector<Step> first, const std::vector<Step>& second) {
  first.append_range(second);
  return first;
}

/// Takes a job's steps, and returns the paths that were due after any of them.
std::set<std::string> replayed_for(ReplayPlanner& planner, std::span<const Step> job) {
  std::set<std::string> replayed;
  for (const Step& step : job) {
    planner.observe(step);
    for (auto due = planner.next(); !due.empty(); due = planner.next()) {
      replayed.insert(due.front().path);
      planner.advance(due.size());
    }
  }
  return replayed;
}

TEST(Recordings, SurviveEncodingAndAreLostWholeToAnyDamage) {
  const Recordings recordings{
      {.id = 1, .used = kNoon, .steps = reads_of("a", 20)},
      {.id = 2,
       .steps = {{.kind = StepKind::listing, .path = ""},
                 {.kind = StepKind::read, .chunk = 5'000'000, .path = std::string("a\0\xff", 3)},
                 {.kind = StepKind::stream, .path = "a"}}}};
  const std::string bytes = encode(recordings);
  EXPECT_EQ(decode(bytes), recordings);
  for (std::size_t position = 0; position < bytes.size(); ++position) {
    std::string damaged = bytes;
    ++damaged[position];
    EXPECT_TRUE(decode(damaged).empty());
    EXPECT_TRUE(decode(bytes.substr(0, position)).empty());
  }
}

TEST(Recordings, APartOfAKnownStartAddsNothingAndALongerOneReplacesIt) {
  Recordings recordings;
  EXPECT_TRUE(add_recording(recordings, {.id = 1, .used = kNoon, .steps = reads_of("a", 100)}));
  EXPECT_FALSE(add_recording(recordings, {.id = 2, .used = kNoon + 1s, .steps = reads_of("a", 30)}));
  EXPECT_TRUE(add_recording(recordings, {.id = 3, .used = kNoon + 2s, .steps = reads_of("a", 150)}));
  EXPECT_TRUE(add_recording(recordings, {.id = 4, .used = kNoon + 3s, .steps = reads_of("b", 10)}));
  ASSERT_EQ(recordings.size(), 2);
  EXPECT_EQ(std::pair(recordings[0].id, recordings[1].id), std::pair(4UL, 3UL));
}

TEST(Recordings, ManySmallStartsDoNotPushOutALargeOne) {
  Recordings recordings{{.id = 1, .used = kNoon, .steps = reads_of("torch", 3000)}};
  for (std::uint64_t id = 2; id < 100; ++id) {
    add_recording(recordings,
                  {.id = id, .used = kNoon + (id * 1min), .steps = reads_of(std::to_string(id), 3)});
  }
  EXPECT_EQ(recordings.size(), kMaxRecordings);
  EXPECT_EQ(std::pair(recordings.front().id, recordings.back().id), std::pair(99UL, 1UL));
}

TEST(RecordingStore, StaysWithinItsLimitsAndInItsFolder) {
  const Scratch scratch;
  const std::string folder = scratch.path() + "/recordings";
  const auto name_of = [](std::size_t number) { return RecordingKey::of({}, std::to_string(number)).name; };
  RecordingStore store(folder, 64 * kKiB);
  for (std::size_t number = 0; number < 40; ++number) {
    store.add(name_of(number), {{.steps = reads_of("a", 5)}});
    EXPECT_LE(store.disk_bytes(), 64 * kKiB);
  }
  EXPECT_GT(store.disk_bytes(), 32 * kKiB);
  EXPECT_TRUE(store.load(name_of(0)).empty());
  EXPECT_FALSE(store.add("../outside", {{.steps = reads_of("a", 5)}}));
  EXPECT_FALSE(std::filesystem::exists(scratch.path() + "/outside"));
}

TEST(StartRecorder, LeavesLongSequentialReadsAndWeightsToReadahead) {
  StartRecorder recorder;
  for (std::uint64_t chunk = 0; chunk < 1000; ++chunk) {
    recorder.add_read("shard.tar", chunk);
    recorder.add_read("model.safetensors", chunk * 7);
    recorder.add_read("library.so", chunk * 2);
  }
  EXPECT_EQ(recorder.reads(), StartRecorder::kMaxChunksInARow + StartRecorder::kMaxChunksOfWeights + 1000);
  ReplayPlanner planner({{.steps = recorder.steps()}});
  replayed_for(planner, std::span(recorder.steps()).first(3));
  EXPECT_TRUE(planner.covers(id_of_step(StepKind::read, "library.so", 2)));
  EXPECT_FALSE(planner.covers(id_of_step(StepKind::read, "shard.tar", 1)));
}

TEST(StartRecorder, RecordsOneLookupInAListedFolderAndEachProbe) {
  StartRecorder recorder;
  EXPECT_TRUE(recorder.add_lookup("small/", "a", true));
  EXPECT_FALSE(recorder.add_lookup("small/", "b", false));
  EXPECT_TRUE(recorder.add_lookup("huge/", "a", true));
  EXPECT_TRUE(recorder.add_lookup("huge/", "missing", true));
  EXPECT_FALSE(recorder.add_lookup("huge/", "missing", true));
}

TEST(ReplayPlanner, GetsFarAheadAndNoFurtherThanItsLimit) {
  const std::vector<Step> steps = reads_of("a", 5000);
  ReplayPlanner planner({{.steps = steps}});
  EXPECT_EQ(replayed_for(planner, std::span(steps).first(200)).size(), 199 + ReplayPlanner::kMaxStepsAhead);
}

TEST(ReplayPlanner, IsDroppedOnceItStopsMatching) {
  const std::vector<Step> steps = reads_of("a", 5000);
  ReplayPlanner planner({{.steps = steps}});
  replayed_for(planner, std::span(steps).first(200));
  EXPECT_TRUE(replayed_for(planner, reads_of("b", 40)).empty());
  EXPECT_FALSE(planner.is_matching());
  EXPECT_FALSE(planner.covers(id_of(steps[201])));
}

TEST(ReplayPlanner, FindsAJobWhoseFirstStepsThePageCacheHasServed) {
  const std::vector<Step> steps = reads_of("a", 5000);
  ReplayPlanner planner({{.steps = steps}});
  const std::set<std::string> replayed = replayed_for(planner, std::span(steps).subspan(3000, 10));
  EXPECT_TRUE(replayed.contains(steps[3050].path));
  EXPECT_FALSE(replayed.contains(steps[100].path));
}

TEST(ReplayPlanner, WaitsWhereTwoProgramsPartAndThenFollowsTheRightOne) {
  const std::vector<Step> common = reads_of("python", 300);
  const std::vector<Step> torch = reads_of("torch", 2000);
  ReplayPlanner planner(
      {{.steps = followed_by(common, reads_of("jax", 2000))}, {.steps = followed_by(common, torch)}});
  EXPECT_LE(replayed_for(planner, common).size(), common.size() + 8);
  EXPECT_TRUE(replayed_for(planner, std::span(torch).first(5)).contains(torch[300].path));
}

TEST(ReplayPlanner, FetchesLittleForAnotherShuffleOfADataset) {
  std::vector<Step> steps = reads_of("samples", kMaxSteps);
  ReplayPlanner planner({{.steps = steps}});
  std::ranges::shuffle(steps, std::mt19937(1));  // NOLINT(*-random-generator-seed)
  EXPECT_LT(replayed_for(planner, std::span(steps).first(1000)).size(), 200);
}

}  // namespace
}  // namespace feedline::replay
