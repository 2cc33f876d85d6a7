#include <gtest/gtest.h>

#include "base/units.h"
#include "core/limits.h"
#include "core/rate_limiter.h"
#include "core/request_window.h"

namespace feedline {
namespace {

constexpr MachineSize kLaptop{.cores = 4, .memory_bytes = 4 * kGiB, .max_descriptors = 1024};
constexpr MachineSize kGpuNode{.cores = 192, .memory_bytes = 2048 * kGiB, .max_descriptors = 1'048'576};

TEST(MachineLimits, TheDefaultMemoryAndTheWindowFollowTheMachine) {
  const Limits small = Limits::for_machine(kLaptop, 0);
  const Limits large = Limits::for_machine(kGpuNode, 0);
  EXPECT_EQ(small.memory, 512 * kMiB);
  EXPECT_EQ(small.max_window / kLargeRequestWeight, 32U);
  EXPECT_EQ(large.memory, 64 * kGiB);
  EXPECT_EQ(large.initial_window / kLargeRequestWeight, 384U);
  EXPECT_EQ(large.max_window / kLargeRequestWeight, 2048U);
}

TEST(MachineLimits, TheSharesStayWithinTheMemoryThatWasGiven) {
  for (const std::uint64_t memory : {32 * kMiB, 777 * kMiB, 100 * kGiB}) {
    const Limits limits = Limits::for_machine(kGpuNode, memory);
    EXPECT_LE(limits.listing_bytes + limits.download_bytes + limits.write_queue_bytes +
                  limits.prefetch_bytes + limits.overflow_bytes,
              memory);
    EXPECT_LE(limits.initial_window, limits.max_window);
  }
}

TEST(MachineLimits, ThisMachineHasASize) {
  const MachineSize machine = read_machine_size();
  EXPECT_GE(machine.cores, 1U);
  EXPECT_GT(machine.memory_bytes, 64 * kMiB);
}

TEST(RateLimiter, BytesBeyondTheRateHaveToWait) {
  RateLimiter limiter(kKiB);
  const Cancel at_once = [] { return true; };
  EXPECT_TRUE(limiter.acquire(kGiB, at_once));
  EXPECT_FALSE(limiter.acquire(1, at_once));
  RateLimiter unlimited;
  EXPECT_TRUE(unlimited.acquire(kGiB, at_once) && unlimited.acquire(kGiB, at_once));
}

TEST(RateLimiter, RatesAreReadInBytesOrInBits) {
  for (const char* text : {"1.25GB/s", " 1.25 gb/s ", "1.25GB", "1250MBps", "10Gbit/s", "10 GBIT", "10Gbps",
                           "10gbps", "10Gb/s", "10000 Mbits/sec"}) {
    EXPECT_EQ(parse_rate(text).value_or(0), 1'250'000'000U) << text;
  }
  EXPECT_EQ(parse_rate("2g").value_or(0), 2 * kGiB);
  EXPECT_EQ(parse_rate("2GiB/s").value_or(0), 2 * kGiB);
  for (const char* text : {"", "fast", "/s", "bit", "-1MB/s", "1MB/min"}) {
    EXPECT_FALSE(parse_rate(text)) << text;
  }
}

}  // namespace
}  // namespace feedline
