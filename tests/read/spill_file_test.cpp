#include "read/spill_file.h"

#include <random>

#include "support/fake_clock.h"
#include "support/scratch.h"

namespace feedline {
namespace {

/// Writes other bytes than it is given, on request.
struct AlteringDisk : DiskIo {
  Result<> write(const Fd& file, std::string_view bytes, std::uint64_t offset) override {
    return DiskIo::write(file, alters ? std::string(bytes.size(), '?') : bytes, offset);
  }
  std::atomic<bool> alters = false;
};

class SpillFileTest : public testing::Test {
 public:
  const Scratch scratch;
  FakeClock clock;
  AlteringDisk disk;
  const std::unique_ptr<DiskCache> disk_cache =
      must(DiskCache::open({.folder = scratch.path(), .capacity = 18 * kMiB, .disk = &disk}));
  SpillFile file{*disk_cache, clock};
};

TEST_F(SpillFileTest, ExtentsKeepTheirBytesWhileOthersComeAndGo) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  std::vector<std::pair<std::unique_ptr<SpillFile::Extent>, std::string>> held;
  for (int step = 0; step < 500; ++step) {
    const std::string bytes(1 + (random() % 200'000), static_cast<char>(step));
    if (held.size() == 12) {
      const auto released = held.begin() + static_cast<std::ptrdiff_t>(random() % held.size());
      ASSERT_EQ(released->first->read()->view(), released->second);
      held.erase(released);
    }
    ASSERT_TRUE(held.emplace_back(file.write(bytes), bytes).first);
  }
  held.clear();
  for (std::uint64_t bytes = 0; bytes < file.limit(); bytes += kChunkBytes) {
    ASSERT_TRUE(held.emplace_back(file.write(noise(kChunkBytes)), "").first);
  }
  EXPECT_FALSE(file.write("x"));
}

TEST_F(SpillFileTest, ItsSpaceIsTakenFromTheCacheUntilItHasBeenEmptyForAWhile) {
  const auto has_room = [&] { return disk_cache->reserve(disk_cache->usable_bytes() - kMiB, {}) != nullptr; };
  ASSERT_TRUE(has_room());
  auto extent = file.write("bytes");
  clock.advance(1min);
  file.trim();
  EXPECT_EQ(extent->read()->view(), "bytes");
  extent.reset();
  file.trim();
  EXPECT_FALSE(has_room());
  clock.advance(1min);
  file.trim();
  EXPECT_TRUE(has_room());
}

TEST_F(SpillFileTest, DamagedBytesAreNotReturned) {
  disk.alters = true;
  EXPECT_EQ(file.write("bytes")->read(), nullptr);
}

}  // namespace
}  // namespace feedline
