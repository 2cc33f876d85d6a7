#include "write/size_limit.h"

#include "os/fd.h"
#include "support/fake_clock.h"
#include "support/scratch.h"

namespace feedline::writing {
namespace {

TEST(SizeLimit, TwoWritersPassItByLittleAndSeldomMeasure) {
  constexpr std::uint64_t kLimit = 100'000;
  const Scratch scratch;
  const FakeClock clock;
  const std::string file = scratch.path() + "/limit";
  must(replace_file(file, std::to_string(kLimit), Durability::process_crash));
  std::uint64_t stored = 0;
  int measurements = 0;
  const auto measure = [&](const Cancel&) -> Result<std::uint64_t> {
    ++measurements;
    return stored;
  };
  SizeLimit first(file, measure, clock);
  SizeLimit second(file, measure, clock);
  const auto write = [&](SizeLimit& limit) {
    return limit.grow(10, never_cancel).transform([&] { stored += 10; });
  };
  while (write(first) && write(second)) {
  }
  EXPECT_GE(stored, kLimit);
  EXPECT_LE(stored, kLimit + (kLimit / 50));
  EXPECT_LT(measurements, 40);
  EXPECT_EQ(kind_of(write(first)), ErrorKind::no_space);

  stored /= 2;
  EXPECT_TRUE(write(first));
}

}  // namespace
}  // namespace feedline::writing
