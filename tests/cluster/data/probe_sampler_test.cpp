#include "cluster/data/probe_sampler.h"

#include "support/fake_clock.h"
#include "support/scratch.h"

namespace feedline::cluster {
namespace {

TEST(ProbeSampler, ProbesForASampleOfAColdDatasetAndForAllAgainAfterAHitOrAPause) {
  FakeClock clock;
  ProbeSampler sampler(clock);
  const auto probes_for = [&](unsigned objects, bool are_found) {
    unsigned probes = 0;
    for (unsigned object = 0; object < objects; ++object) {
      if (sampler.should_probe()) {
        ++probes;
        sampler.record_probe(are_found);
      }
    }
    return probes;
  };
  constexpr unsigned kRun = ProbeSampler::kInterval;
  EXPECT_EQ(probes_for(1000, true), 1000U);
  EXPECT_EQ(probes_for(kRun + (100 * kRun), false), kRun + 100);
  EXPECT_GT(probes_for(1000, true), 1000 - kRun);

  probes_for(1000, false);
  clock.advance(2 * ProbeSampler::kPause);
  EXPECT_EQ(probes_for(1000, true), 1000U);
}

}  // namespace
}  // namespace feedline::cluster
