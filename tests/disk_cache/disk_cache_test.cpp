#include "disk_cache/disk_cache.h"

#include <gtest/gtest.h>

#include "support/scratch.h"

namespace feedline {
namespace {

// Each writer evicts what it wrote, so packs keep losing their last object while another is appended.
TEST(Store, KeepsEverySmallObjectWhilePacksAreEmptiedBesideIt) {
  constexpr std::size_t kWriters = 8;
  constexpr PrincipalId kReader = 1;
  const Scratch scratch;
  const auto disk_cache = must(DiskCache::open({.folder = scratch.path(), .capacity = 256 * kMiB}));
  const Result<> outcome = parallel_for(kWriters, kWriters, [&](std::size_t writer) -> Result<> {
    for (std::size_t turn = 0; turn < 100; ++turn) {
      const std::string bytes = noise(5000 + turn, (turn * kWriters) + writer);
      const Object object{
          .origin = "s3://data", .key = format_text("{}/{}", writer, turn), .size = bytes.size()};
      DiskSpace::ReservationPtr reservation = disk_cache->reserve(bytes.size(), {});
      std::string found(bytes.size(), '\0');
      if (!reservation || !disk_cache->write(object, 0, bytes, kReader, reservation) ||
          disk_cache->read(object, kReader, 0, found) != DiskCache::ReadResult::hit || found != bytes) {
        return fail(ErrorKind::failed, "{} was not kept", object.key);
      }
      disk_cache->evict(object.origin, object.key);
    }
    return {};
  });
  EXPECT_TRUE(outcome) << outcome.error().message;
  EXPECT_TRUE(std::filesystem::is_empty(scratch.path() + "/data"));
}

}  // namespace
}  // namespace feedline
