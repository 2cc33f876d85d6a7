#include <fcntl.h>

#include <latch>

#include "base/packing.h"
#include "crypto/hash.h"
#include "disk_cache/cache_index.h"
#include "disk_cache/cached_objects.h"
#include "support/faulty_disk.h"

namespace feedline {
namespace {

/// A disk cache with a pinned folder of small objects, and one large object.
class DiskCacheFaults : public CachedObjects {
 protected:
  void TearDown() override { disk_cache.reset(); }

  void fill(std::size_t small_objects, std::uint64_t large_chunks) {
    open();
    for (std::size_t number = 0; number < small_objects; ++number) {
      objects.push_back({.origin = "s3://data", .key = format_text("set/{}", number), .size = kSmallBytes});
    }
    objects.push_back({.origin = "s3://data", .key = "large", .size = large_chunks * kChunkBytes});
    for (const Object& object : objects) {
      for (std::uint64_t chunk = 0; chunk < object.chunks(); ++chunk) {
        ASSERT_TRUE(write(object, chunk));
      }
      disk_cache->pin(object, object.is_small() ? WallTime(2 * kForever) : WallTime());
    }
  }

  void open() {
    disk_cache.reset();
    disk_cache = must(DiskCache::open({.folder = scratch.path(), .capacity = 64 * kMiB, .disk = &disk}));
  }

  /// Closes the disk cache. For each occurrence of `text` in the index file, flips bits of the byte that lies
  /// `distance` bytes after its start.
  void flip_in_index(const std::string& text, std::size_t distance, char bits = 3) {
    disk_cache.reset();
    const std::string path = scratch.path() + "/index.db";
    std::string bytes = must(read_file(path, kGiB));
    ASSERT_TRUE(bytes.contains(text));
    for (std::size_t at = 0; (at = bytes.find(text, at)) != std::string::npos; ++at) {
      bytes[at + distance] = static_cast<char>(bytes[at + distance] ^ bits);
    }
    must(write_at(must(open_file(path, O_WRONLY)), bytes, 0));
  }

  [[nodiscard]] FileId file_of(const Object& object) const {
    return disk_cache->find(object).value_or({}).file;
  }

  void expect_evict_frees_all() {
    disk_cache->evict("s3://data", "");
    EXPECT_EQ(disk_cache->totals().pinned, 0U);
    EXPECT_TRUE(disk_cache->largest_units(1).empty());
    EXPECT_TRUE(data_files().empty());
  }

  FaultyDisk disk;
  std::vector<Object> objects;
};

TEST_F(DiskCacheFaults, OneFlippedBitInARecordCostsNothing) {
  fill(40, 2);
  const std::string row = 'R' + record_key(objects[20]);
  for (const std::size_t distance : {std::size_t{0}, row.size() - 2, row.size(), row.size() + 20}) {
    flip_in_index(row, distance, 1);
    open();
    EXPECT_EQ(count_misses(objects), 0U);
    EXPECT_EQ(disk_cache->totals().pinned, 40 * kSmallBytes);
  }
}

TEST_F(DiskCacheFaults, ADamagedRecordCostsItsObjectAlone) {
  fill(1500, 2);
  const std::string row = 'R' + record_key(objects[700]);
  flip_in_index(row, row.size() + 20);
  open();
  EXPECT_EQ(count_misses(objects), 1U);
  EXPECT_EQ(disk_cache->totals().pinned, 1499 * kSmallBytes);
  expect_evict_frees_all();
}

TEST_F(DiskCacheFaults, ADamagedSumCostsNothing) {
  fill(40, 2);
  // A record has its pin's time too, after a random file number that may end in a P. So the checksum has to
  // match.
  const std::string pin_row = 'P' + pack((2 * kForever).count());
  const std::string pin_checksum = pack(hash64(pack(40 * kSmallBytes), hash64(pin_row)));
  const std::vector<std::string> rows = {
      'F' + pack(file_of(objects.front())), 'F' + pack(file_of(objects.back())),
      'G' + std::string(eviction_unit_of(record_key(objects.front()))), pin_row};
  for (const std::string& row : rows) {
    // In the row's kind, in the rest of its key, and in its value.
    for (const std::size_t distance : {std::size_t{0}, row.size() - 1, row.size() + 9}) {
      flip_in_index(row == pin_row ? row + pin_checksum : row, distance);
      open();
      EXPECT_EQ(count_misses(objects), 0U);
      EXPECT_EQ(disk_cache->totals().pinned, 40 * kSmallBytes);
      EXPECT_EQ(disk_cache->largest_units(3).size(), 2U);
    }
  }
  expect_evict_frees_all();
}

TEST_F(DiskCacheFaults, ADamagedChunkOrItsRowCostsThatChunkAlone) {
  fill(0, 4);
  const Object& large = objects.back();
  const FileId file = file_of(large);
  disk_cache->pin(large, WallTime(2 * kForever));
  must(write_at(must(open_file(format_text("{}/data/00/{}", scratch.path(), file), O_WRONLY)), "wrong",
                kChunkBytes));
  const std::string row = 'C' + pack(file, std::byteswap(std::uint64_t{3}));
  flip_in_index(row, row.size() + 20);
  open();
  EXPECT_EQ(count_misses(objects), 2U);
  ASSERT_TRUE(write(large, 1) && write(large, 3));
  EXPECT_TRUE(disk_cache->verify(large, never_cancel));
  EXPECT_EQ(disk_cache->totals().pinned, large.size);
}

TEST_F(DiskCacheFaults, AnEvictionThatWasNeverCommittedLeavesTheRestAndItsSumsRight) {
  fill(40, 2);
  disk_cache->pin(objects.back(), WallTime(2 * kForever));
  disk_cache->flush();
  disk.fail_commits(true);
  disk_cache->evict("s3://data", "large");
  disk_cache.reset();
  disk.fail_commits(false);
  open();
  EXPECT_EQ(count_misses(objects), 2U);
  EXPECT_EQ(disk_cache->totals().pinned, 40 * kSmallBytes);
}

TEST_F(DiskCacheFaults, AnEvictedFileDoesNotStayOpen) {
  fill(0, 10);
  EXPECT_TRUE(disk_cache->reserve(58 * kMiB, {.may_evict_active = true}));
  for (const auto& descriptor : std::filesystem::directory_iterator("/proc/self/fd")) {
    std::error_code closed;
    EXPECT_FALSE(
        std::filesystem::read_symlink(descriptor, closed).native().starts_with(scratch.path() + "/data"));
  }
}

TEST_F(DiskCacheFaults, CallersThatVerifyOneObjectTogetherReadItOnce) {
  constexpr std::size_t kRanks = 8;
  fill(0, 8);
  const auto bytes_read = [] {
    const std::string io = must(read_file("/proc/self/io", kMiB));
    return std::stoull(io.substr(io.find(' ')));
  };
  const std::uint64_t before = bytes_read();
  std::latch start(kRanks);
  must(parallel_for(kRanks, kRanks, [&](std::size_t) {
    start.arrive_and_wait();
    EXPECT_TRUE(disk_cache->verify(objects.back(), [] { return !sleep_for(1ms, never_cancel); }));
    return Result<>();
  }));
  EXPECT_LT(bytes_read() - before, 2 * objects.back().size);
}

TEST(CacheIndex, IsRecountedCorrectlyWhileItChanges) {
  const Scratch scratch;
  EvictionPolicy policy(kGiB);
  CacheIndex index(must(Database::open({.path = scratch.path() + "/db"})), policy, {});
  std::mt19937_64 random(1);  // NOLINT(*-msc*, bugprone-random-generator-seed)
  std::map<std::string, CacheRecord> records;
  const auto change_some = [&](int count) {
    while (count-- > 0) {
      const std::uint64_t number = random() % 3000;
      const std::string key = plain_record_key("s3://data", format_text("{}/{}", number % 7, number));
      const std::uint64_t size = 1 + (random() % 1000);
      const CacheRecord record{.size = size,
                               .cached_bytes = size,
                               .file = 1 + (random() % 2000),
                               .pinned_until = WallTime(random() % 2 == 0 ? 2 * kForever : 0s)};
      const bool erases = random() % 4 == 0;
      index.replace(key, index.find(key), erases ? std::nullopt : std::optional(record));
      records[key] = erases ? CacheRecord() : record;
    }
  };
  change_some(5000);
  // A record is lost, and its sums stay.
  index.database().erase('R' + records.begin()->first);
  records.erase(records.begin());
  constexpr FileId kUnreferenced = 5000;
  index.set_disk_bytes(kUnreferenced, kMiB);
  ASSERT_TRUE(index.needs_recount());
  std::optional<std::map<FileId, std::uint64_t>> unreferenced;
  while (!(unreferenced = index.recount_step())) {
    change_some(300);
  }

  std::map<FileId, std::uint64_t> files;
  std::uint64_t cached_bytes = 0;
  std::uint64_t pinned = 0;
  for (const auto& [key, record] : records) {
    ++files[record.file];
    cached_bytes += record.cached_bytes;
    pinned += record.is_pinned() ? record.cached_bytes : 0;
  }
  files.erase(0);
  EXPECT_TRUE(unreferenced->contains(kUnreferenced));
  for (FileId file = 1; file <= 2000; ++file) {
    EXPECT_EQ(index.find_file(file).value_or({}).records, files[file]);
    EXPECT_FALSE(files[file] > 0 && unreferenced->contains(file));
  }
  EXPECT_EQ(index.pinned_bytes(), pinned);
  policy.for_each([&](const std::string&, std::uint64_t bytes) { cached_bytes -= bytes; });
  EXPECT_EQ(cached_bytes, 0U);
  EXPECT_FALSE(index.needs_recount());
}

}  // namespace
}  // namespace feedline
