#include "disk_cache/disk_cache.h"

#include <ranges>

#include "base/thread_group.h"
#include "support/scratch.h"

namespace feedline {
namespace {

// Each writer evicts what it wrote, so packs keep losing their last object while another is appended.
TEST(DiskCache, CachesEverySmallObjectWhilePacksAreEmptiedBesideIt) {
  constexpr std::size_t kWriters = 8;
  constexpr PrincipalId kPrincipal = 1;
  const Scratch scratch;
  const auto disk_cache = must(DiskCache::open({.folder = scratch.path(), .capacity = 256 * kMiB}));
  const Result<> result = parallel_for(kWriters, kWriters, [&](std::size_t writer) -> Result<> {
    for (std::size_t round = 0; round < 100; ++round) {
      const std::string bytes = noise(5000 + round, (round * kWriters) + writer);
      const Object object{
          .origin = "s3://data", .key = format_text("{}/{}", writer, round), .size = bytes.size()};
      DiskSpace::ReservationPtr reservation = disk_cache->reserve(bytes.size(), {});
      std::string found(bytes.size(), '\0');
      if (!reservation || !disk_cache->write(object, 0, bytes, kPrincipal, reservation) ||
          disk_cache->read(object, kPrincipal, 0, found) != DiskCache::ReadResult::hit || found != bytes) {
        return fail(ErrorKind::failed, "{} was not cached", object.key);
      }
      disk_cache->evict(object.origin, object.key);
    }
    return {};
  });
  EXPECT_TRUE(result) << result.error().message;
  EXPECT_TRUE(std::filesystem::is_empty(scratch.path() + "/data/00"));
}

TEST(DiskCache, EvictsCopiesForReplicasAndNeverReplicasForCopies) {
  const Scratch scratch;
  const auto disk_cache = must(DiskCache::open({.folder = scratch.path(), .capacity = 20 * kMiB}));
  const Object object{.origin = "origin", .key = "large", .version = "1", .size = 32 * kMiB};
  const std::string bytes(kChunkBytes, 'x');
  const auto put_group = [&](std::uint64_t group, bool is_copy) {
    return std::ranges::all_of(
        std::views::iota(group * kChunksPerGroup, (group + 1) * kChunksPerGroup), [&](std::uint64_t chunk) {
          DiskSpace::ReservationPtr reservation = disk_cache->reserve(kChunkBytes, {.is_copy = is_copy});
          return reservation && disk_cache->write(object, chunk, bytes, 1, reservation);
        });
  };
  const auto has_group = [&](std::uint64_t group) {
    return disk_cache->contains(object, ChunkRange{group * kChunksPerGroup, kChunksPerGroup});
  };

  EXPECT_TRUE(put_group(0, false) && put_group(1, true) && put_group(2, false));
  EXPECT_FALSE(put_group(3, true));
  EXPECT_TRUE(has_group(0) && !has_group(1) && has_group(2));
  std::string read(kChunkBytes, '?');
  EXPECT_EQ(disk_cache->read(object, 1, 16 * kMiB, read), DiskCache::ReadResult::hit);
  EXPECT_EQ(read, bytes);
  EXPECT_LE(disk_cache->totals().used, 20 * kMiB);
}

}  // namespace
}  // namespace feedline
