#include "cluster/locks/file_lock.h"

#include <algorithm>
#include <random>
#include <span>

#include "support/scratch.h"

namespace feedline::cluster {
namespace {

TEST(FileLockRanges, MatchAModelWithAModeForEachByte) {
  std::mt19937 random(1);  // NOLINT(*-msc*, bugprone-random-generator-seed)
  std::vector<FileLock> locks;
  std::array<std::array<FileLock::Mode, 20>, 2> expected{};
  for (int step = 0; step < 500; ++step) {
    const auto [first, last] = std::minmax({random() % 20, random() % 20});
    const FileLock change{.owner = random() % 2,
                          .first = static_cast<std::int64_t>(first),
                          .last = static_cast<std::int64_t>(last),
                          .mode = static_cast<FileLock::Mode>(random() % 3)};
    apply_lock_change(locks, change);
    std::ranges::fill(std::span(expected.at(change.owner)).subspan(first, last - first + 1), change.mode);

    decltype(expected) found{};
    for (const FileLock& lock : locks) {
      for (std::int64_t byte = lock.first; byte <= lock.last; ++byte) {
        ASSERT_EQ(std::exchange(found.at(lock.owner).at(byte), lock.mode), FileLock::Mode::none);
      }
    }
    ASSERT_EQ(found, expected);
  }
}

}  // namespace
}  // namespace feedline::cluster
