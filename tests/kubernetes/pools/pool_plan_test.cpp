#include "kubernetes/pools/pool_plan.h"

#include <gtest/gtest.h>

#include <random>
#include <ranges>

namespace feedline::kubernetes {
namespace {

/// Simulates one pool, its controller and Kubernetes' scheduler.
struct FakeCluster {
  FakeCluster(unsigned min, unsigned max) {
    resource = {{"metadata", {{"name", "p"}}},
                {"spec", {{"min", min}, {"max", max}, {"resources", {{"cpu", "1"}}}}}};
  }

  void submit(std::uint64_t size) {
    const std::string name = format_text("job-{:04}", jobs.size());
    jobs.emplace_back(job_for(resource, {.name = name, .pods = size}))["metadata"]["uid"] = name;
  }

  Json& add_slot(SlotClass slot_class, const std::string& node = "") {
    Json& slot = pods.emplace_back(slot_for(resource, slot_class, {.image = "image"}));
    slot["metadata"]["name"] = format_text("slot-{}", ++slots_made);
    slot["spec"]["nodeName"] = node;
    return slot;
  }

  void schedule(std::size_t room) {
    std::size_t placed = std::ranges::count_if(pods, [](const Json& pod) { return !node_of(pod).empty(); });
    for (Json& pod : pods) {
      if (node_of(pod).empty() && placed < room) {
        pod["spec"]["nodeName"] = "node";
        ++placed;
      }
    }
  }

  void end_a_job() {
    const auto job = std::ranges::find(jobs, JobState::running, state_of);
    if (job != jobs.end()) {
      (*job)["status"]["conditions"].push_back({{"type", "Complete"}, {"status", "True"}});
      std::erase_if(pods, [&](const Json& pod) { return name_of(pod) == name_of(*job); });
    }
  }

  /// Applies the plan as a controller would that is killed after `steps` API calls.
  void reconcile(int steps) {
    const FakeCluster seen = *this;
    const PoolPlan plan =
        plan_for(seen.objects(), !has_unscheduled_job(seen.objects(), WallTime()), WallTime());
    const auto remove = [&](const Json* slot) {
      if (steps-- > 0) {
        std::erase_if(pods, [&](const Json& pod) { return name_of(pod) == name_of(*slot); });
      }
    };
    std::ranges::for_each(plan.deletions, remove);
    for (const PoolPlan::Release& release : plan.releases) {
      std::ranges::for_each(release.slots, remove);
      if (steps-- > 0) {
        start(jobs[release.job - seen.jobs.data()]);
      }
    }
    for (const SlotClass slot_class : plan.additions) {
      if (steps-- > 0) {
        add_slot(slot_class);
      }
    }
  }

  void start(Json& job) {
    started.push_back(name_of(job));
    job["spec"]["suspend"] = false;
    job["metadata"]["annotations"][kReleasedAnnotation] = "0";
    pods.insert(pods.end(), slots_needed(job),
                {{"metadata",
                  {{"name", name_of(job)}, {"labels", {{"batch.kubernetes.io/job-name", name_of(job)}}}}}});
  }

  [[nodiscard]] PoolObjects objects() const {
    const auto addresses =
        std::views::transform([](const Json& object) { return &object; }) | std::ranges::to<std::vector>();
    return {.resource = resource, .jobs = jobs | addresses, .pods = pods | addresses};
  }

  Json resource;
  std::vector<Json> jobs;
  std::vector<Json> pods;
  std::vector<std::string> started;
  unsigned slots_made = 0;
};

TEST(Pool, JobsStartOnceInOrderAndWholeWhereverTheControllerIsKilled) {
  constexpr std::size_t kRoom = 4;
  std::mt19937_64 random(1);  // NOLINT(*-msc*, bugprone-random-generator-seed)
  for (const unsigned max : {3U, 6U}) {
    FakeCluster cluster(2, max);
    for (int step = 0; step < 150; ++step) {
      if (cluster.jobs.size() < 12 && random() % 4 == 0) {
        cluster.submit(1 + (random() % 3));
      }
      cluster.reconcile(static_cast<int>(random() % 6));
      if (random() % 2 == 0) {
        cluster.schedule(kRoom);
        const auto is_job = [](const Json& pod) { return name_of(pod).starts_with("job"); };
        ASSERT_LE(std::ranges::count_if(cluster.pods, is_job), max);
        ASSERT_TRUE(std::ranges::none_of(
            cluster.pods, [&](const Json& pod) { return is_job(pod) && node_of(pod).empty(); }));
      }
      if (random() % 4 == 0) {
        cluster.end_a_job();
      }
    }
    for (int step = 0; step < 40; ++step) {
      cluster.end_a_job();
      cluster.reconcile(INT_MAX);
      cluster.schedule(kRoom);
    }
    EXPECT_EQ(cluster.started, cluster.jobs | std::views::transform([](const Json& job) {
                                 return name_of(job);
                               }) | std::ranges::to<std::vector>());
    EXPECT_EQ(cluster.pods.size(), 2);
  }
}

TEST(Pool, AJobTakesTheWarmSlot) {
  FakeCluster cluster(3, 3);
  cluster.add_slot(SlotClass::reserved);
  cluster.add_slot(SlotClass::reserved, "cold");
  cluster.add_slot(SlotClass::reserved, "warm")["status"]["conditions"].push_back(
      {{"type", "Ready"}, {"status", "True"}});
  cluster.submit(1);
  const PoolPlan plan = plan_for(cluster.objects(), true, WallClock::now());
  ASSERT_EQ(plan.releases.size(), 1);
  EXPECT_EQ(node_of(*plan.releases[0].slots.at(0)), "warm");
}

TEST(Pool, AJobThatNeedsMoreThanASlotHasIsRefused) {
  FakeCluster cluster(0, 1);
  cluster.submit(1);
  Json& needs = cluster.jobs[0]["spec"]["template"]["spec"]["containers"][0]["resources"];
  needs["requests"]["cpu"] = "1000m";
  EXPECT_EQ(refusal_reason(cluster.jobs[0], cluster.resource), "");
  needs["limits"]["nvidia.com/gpu"] = 1U;
  EXPECT_EQ(refusal_reason(cluster.jobs[0], cluster.resource),
            "a Pod needs 1 of nvidia.com/gpu, and a slot has none");
}

TEST(Pool, AJobThatWouldNotFitWhereItsSlotWasIsRefused) {
  FakeCluster cluster(0, 1);
  cluster.submit(1);
  const auto reason_with = [&](const char* changes) {
    Json job = cluster.jobs[0];
    job["spec"]["template"]["spec"].update(parse_json(changes));
    return refusal_reason(job, cluster.resource);
  };
  EXPECT_EQ(reason_with(R"({"initContainers": [{"resources": {"requests": {"cpu": "1"}}}]})"), "");
  for (const char* changes :
       {R"({"initContainers": [{"resources": {"requests": {"cpu": "2"}}}]})",
        R"({"initContainers": [{"restartPolicy": "Always", "resources": {"requests": {"cpu": "1"}}}]})",
        R"({"resources": {"requests": {"cpu": "2"}}})"}) {
    EXPECT_EQ(reason_with(changes), "a Pod needs 2 of cpu, and a slot has 1") << changes;
  }
  EXPECT_NE(
      reason_with(
          R"({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [{}]}}})"),
      "");
}

TEST(Pool, APodWithTheLabelsOfASlotReleasesNoJob) {
  FakeCluster cluster(0, 1);
  cluster.add_slot(SlotClass::spare, "node")["spec"].erase("priorityClassName");
  cluster.submit(1);
  EXPECT_TRUE(plan_for(cluster.objects(), true, WallClock::now()).releases.empty());
}

TEST(Pool, APodThatOutlivesItsJobStillTakesASlot) {
  FakeCluster cluster(1, 1);
  Json& orphan = cluster.pods.emplace_back(job_for(cluster.resource, {.name = "gone"})["spec"]["template"]);
  EXPECT_TRUE(plan_for(cluster.objects(), true, WallClock::now()).additions.empty());
  orphan["status"]["phase"] = "Succeeded";
  EXPECT_EQ(plan_for(cluster.objects(), true, WallClock::now()).additions.size(), 1);
}

TEST(Pool, AnEvictedJobKeepsTheRetriesThatItHadLeft) {
  FakeCluster cluster(0, 2);
  Json job = job_for(cluster.resource, {.name = "job", .pods = 2, .retries = 3});
  job.merge_patch(release_patch(job, cluster.resource, "", WallTime()));
  job["status"]["failed"] = 1U;
  job.merge_patch(requeue_patch(job));
  EXPECT_EQ(state_of(job), JobState::queued);
  job["status"]["failed"] = 2U;  // The other rank fails as it loses the evicted one.
  job.merge_patch(release_patch(job, cluster.resource, "", WallTime()));
  EXPECT_EQ(state_of(job), JobState::running);
  EXPECT_EQ(count_at(job, "spec", "backoffLimit") - count_at(job, "status", "failed"), 2);
}

TEST(Pool, AJobOfKueueHoldsItsSlotsWhileKueueAdmitsIt) {
  FakeCluster cluster(0, 1);
  cluster.resource["spec"]["queueName"] = "team";
  cluster.submit(1);
  cluster.submit(1);
  Json& first = cluster.jobs[0];
  first.merge_patch(release_patch(first, cluster.resource, "", WallTime()));
  EXPECT_EQ(at(first, "spec", "suspend"), true);
  const PoolPlan plan = plan_for(cluster.objects(), true, WallClock::now());
  EXPECT_EQ(std::tuple(plan.used, plan.queued, plan.additions.size()), std::tuple(1, 1, 0));
}

TEST(Pool, QuantitiesAreReadAsKubernetesWritesThem) {
  for (const auto& [text, value] : std::map<std::string, double>{
           {"500m", 0.5}, {"2Ki", 2048}, {"3k", 3000}, {"1.5Gi", 1610612736}, {"1e3", 1000}, {"7", 7}}) {
    EXPECT_EQ(parse_quantity(text), value) << text;
  }
  for (const char* text : {"", "i", "mi", "1mi", "-1", "inf", "1x"}) {
    EXPECT_EQ(parse_quantity(text), std::nullopt) << text;
  }
}

}  // namespace
}  // namespace feedline::kubernetes
