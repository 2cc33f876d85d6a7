#include <fcntl.h>

#include <latch>

#include "base/packing.h"
#include "crypto/hash.h"
#include "disk_cache/disk_cache.h"
#include "support/faulty_disk.h"
#include "support/scratch.h"

namespace feedline {
namespace {

/// A disk cache with a pinned folder of small objects, and one large object.
class DiskCacheFaults : public testing::Test {
 protected:
  static constexpr PrincipalId kPrincipal = 1;
  static constexpr std::uint64_t kSmallBytes = 5000;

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
    const auto other_bytes = [this] {
      while_locked();
      return 0;
    };
    disk_cache = must(DiskCache::open(
        {.folder = scratch.path(), .capacity = 64 * kMiB, .other_bytes = other_bytes, .disk = &disk}));
  }

  static std::string bytes_of_chunk(const Object& object, std::uint64_t chunk) {
    return noise(object.bytes_in(chunk), std::hash<std::string>()(object.key) + chunk);
  }

  bool write(const Object& object, std::uint64_t chunk) {
    DiskSpace::ReservationPtr reservation = disk_cache->reserve(object.bytes_in(chunk), {});
    return reservation &&
           disk_cache->write(object, chunk, bytes_of_chunk(object, chunk), kPrincipal, reservation);
  }

  std::size_t count_misses() {
    std::size_t misses = 0;
    for (const Object& object : objects) {
      for (std::uint64_t chunk = 0; chunk < object.chunks(); ++chunk) {
        std::string bytes(object.bytes_in(chunk), '\0');
        const bool is_hit =
            disk_cache->read(object, kPrincipal, chunk * kChunkBytes, bytes) == DiskCache::ReadResult::hit;
        EXPECT_TRUE(!is_hit || bytes == bytes_of_chunk(object, chunk));
        misses += is_hit ? 0 : 1;
      }
    }
    return misses;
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
    EXPECT_TRUE(std::filesystem::is_empty(scratch.path() + "/data"));
  }

  const Scratch scratch;
  FaultyDisk disk;
  std::function<void()> while_locked = [] {};
  std::vector<Object> objects;
  std::unique_ptr<DiskCache> disk_cache;
};

TEST_F(DiskCacheFaults, OneFlippedBitInARecordCostsNothing) {
  fill(40, 2);
  const std::string row = 'R' + record_key(objects[20]);
  for (const std::size_t distance : {std::size_t{0}, row.size() - 2, row.size(), row.size() + 20}) {
    flip_in_index(row, distance, 1);
    open();
    EXPECT_EQ(count_misses(), 0U);
    EXPECT_EQ(disk_cache->totals().pinned, 40 * kSmallBytes);
  }
}

TEST_F(DiskCacheFaults, ADamagedRecordCostsItsObjectAlone) {
  fill(1500, 2);
  const std::string row = 'R' + record_key(objects[700]);
  flip_in_index(row, row.size() + 20);
  open();
  EXPECT_EQ(count_misses(), 1U);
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
      EXPECT_EQ(count_misses(), 0U);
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
  must(write_at(must(open_file(format_text("{}/data/{}", scratch.path(), file), O_WRONLY)), "wrong",
                kChunkBytes));
  const std::string row = 'C' + pack(file, std::byteswap(std::uint64_t{3}));
  flip_in_index(row, row.size() + 20);
  open();
  EXPECT_EQ(count_misses(), 2U);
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
  EXPECT_EQ(count_misses(), 2U);
  EXPECT_EQ(disk_cache->totals().pinned, 40 * kSmallBytes);
}

TEST_F(DiskCacheFaults, ALargeFileIsFreedOutsideTheLock) {
  const auto count_unfreed = [&] {
    return std::ranges::count_if(std::filesystem::directory_iterator("/proc/self/fd"), [&](const auto& fd) {
      std::error_code closed;
      const std::string target = std::filesystem::read_symlink(fd, closed);
      return target.starts_with(scratch.path() + "/data/") && target.ends_with("(deleted)");
    });
  };
  std::atomic<bool> was_unfreed = false;
  // The disk cache asks what else takes space while it holds its lock, also after it has evicted.
  while_locked = [&] { was_unfreed = was_unfreed || count_unfreed() > 0; };
  fill(0, 10);
  EXPECT_TRUE(disk_cache->reserve(58 * kMiB, {.may_evict_active = true}));
  EXPECT_TRUE(was_unfreed);
  EXPECT_EQ(count_unfreed(), 0);
  disk_cache.reset();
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
  CacheIndex index(must(Database::open({.path = scratch.path() + "/db"})), policy);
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
  index.check_files({});
  ASSERT_TRUE(index.needs_recount());
  std::optional<std::set<FileId>> in_use;
  while (!(in_use = index.recount_step([](FileId) { return true; }))) {
    change_some(300);
  }

  std::set<FileId> files;
  std::uint64_t cached_bytes = 0;
  std::uint64_t pinned = 0;
  for (const auto& [key, record] : records) {
    files.insert(record.file);
    cached_bytes += record.cached_bytes;
    pinned += record.is_pinned() ? record.cached_bytes : 0;
  }
  files.erase(0);
  EXPECT_EQ(in_use, files);
  EXPECT_EQ(index.pinned_bytes(), pinned);
  policy.for_each([&](const std::string&, std::uint64_t bytes) { cached_bytes -= bytes; });
  EXPECT_EQ(cached_bytes, 0U);
  index.check_files(files);
  EXPECT_FALSE(index.needs_recount());
}

}  // namespace
}  // namespace feedline
