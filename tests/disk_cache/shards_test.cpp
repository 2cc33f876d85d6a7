#include <fcntl.h>

#include <fstream>

#include "base/packing.h"
#include "database/database.h"
#include "disk_cache/cache_index_rows.h"
#include "disk_cache/cached_objects.h"

namespace feedline {
namespace {

class Shards : public CachedObjects {
 protected:
  /// With the default capacity, there is a shard for every four cores.
  void open(unsigned cores, std::uint64_t capacity = 16 * kGiB) {
    disk_cache.reset();
    disk_cache = must(DiskCache::open({.folder = scratch.path(), .capacity = capacity, .cores = cores}));
  }

  [[nodiscard]] std::size_t count_indexes() const {
    return std::ranges::count_if(std::filesystem::directory_iterator(scratch.path()),
                                 [](const auto& file) { return file.path().extension() == ".db"; });
  }

  /// Writes the objects, pinned, as format 1 had them: in one index with no sizes of files, and in one flat
  /// folder.
  void write_format_1(const std::vector<Object>& written) const {
    must(make_private_folder(scratch.path() + "/data"));
    const auto index = must(Database::open({.path = scratch.path() + "/index.db", .format = 1}));
    std::map<std::string, std::uint64_t> units;
    std::map<FileId, std::uint64_t> records;
    std::uint64_t pinned = 0;
    for (std::size_t number = 0; number < written.size(); ++number) {
      const Object& object = written[number];
      const FileId file = 1'000'000 + (object.is_small() ? number % 3 : 3 + number);
      const Fd data = must(open_file(format_text("{}/data/{}", scratch.path(), file), O_WRONLY | O_CREAT));
      CacheRecord record{.version = object.version,
                         .size = object.size,
                         .cached_bytes = object.size,
                         .file = file,
                         .position = size_of(data),
                         .pinned_until = kPinnedForGood,
                         .principals = {kPrincipal}};
      for (std::uint64_t chunk = 0; chunk < object.chunks(); ++chunk) {
        const std::string bytes = bytes_of_chunk(object, chunk);
        must(write_at(data, bytes, size_of(data)));
        if (object.is_small()) {
          record.checksums = checksums_of(bytes);
        } else {
          index->put(chunk_row(file, chunk), pack(checksums_of(bytes)));
        }
      }
      const std::string unit(eviction_unit_of(record_key(object)));
      index->apply({{'R' + record_key(object), encode_record(record)},
                    {'F' + pack(file), pack(++records[file])},
                    {'G' + unit, pack(units[unit] += object.size, std::int64_t{1})},
                    {pin_row(kPinnedForGood), pack(pinned += object.size)}});
    }
  }

  void expect_space_is_counted() const {
    disk_cache->flush();
    std::uint64_t on_disk = 0;
    for (const auto& entry : std::filesystem::recursive_directory_iterator(scratch.path())) {
      on_disk +=
          entry.is_regular_file() && entry.path().filename() != "disk" ? disk_bytes_of(entry.path()) : 0;
    }
    // A file system may take a block or two to describe a file with many holes.
    EXPECT_NEAR(static_cast<double>(disk_cache->totals().used), static_cast<double>(on_disk), 64 * kKiB);
  }

  static std::uint64_t bytes_read_by_process() {
    const std::string io = must(read_file("/proc/self/io", kMiB));
    return std::stoull(io.substr(io.find(' ')));
  }

  const Object large = object_named("large", (2 * kChunkBytes) + 5);
  const std::vector<Object> objects = [&] {
    std::vector<Object> all = small_objects("set", 100);
    all.push_back(large);
    return all;
  }();
  const std::uint64_t total_bytes = (100 * kSmallBytes) + large.size;
};

TEST_F(Shards, TheirNumberGrowsWithTheMachineAndNoObjectIsLostToThat) {
  std::vector<Object> written;
  for (const auto& [cores, capacity, indexes] :
       {std::tuple(64U, 64 * kMiB, 1U), {2U, 16 * kGiB, 2U}, {32U, 16 * kGiB, 8U}, {2U, 64 * kMiB, 8U}}) {
    open(cores, capacity);
    EXPECT_EQ(count_indexes(), indexes);
    EXPECT_EQ(count_misses(written), 0U);
    const std::vector<Object> more = small_objects(std::to_string(written.size()), 40);
    write_all(more);
    written.append_range(more);
  }
  EXPECT_EQ(disk_cache->evict("s3://data", ""), written.size() * kSmallBytes);
  EXPECT_TRUE(data_files().empty());
}

TEST_F(Shards, ACacheOfFormat1KeepsItsObjectsAndPins) {
  write_format_1(objects);
  for (int start = 0; start < 2; ++start) {
    open(16);
    EXPECT_EQ(count_misses(objects), 0U);
    EXPECT_EQ(disk_cache->totals().pinned, total_bytes);
    expect_space_is_counted();
  }
  for (const std::filesystem::path& file : data_files()) {
    EXPECT_NE(file.parent_path().filename(), "data");
  }
  disk_cache.reset();
  EXPECT_FALSE(Database::open({.path = scratch.path() + "/index.db", .format = 1}));
}

TEST_F(Shards, AMigrationWhoseCommitsWereAllLostIsRepeated) {
  write_format_1(objects);
  const std::string index = scratch.path() + "/index.db";
  const std::string before = must(read_file(index, kGiB));
  open(16);
  disk_cache.reset();
  must(replace_file(index, before, Durability::process_crash));
  std::filesystem::remove(scratch.path() + "/disk");
  // One file has not been moved yet.
  const std::filesystem::path moved = data_files().front();
  std::filesystem::rename(moved, moved.parent_path().parent_path() / moved.filename());

  open(16);
  EXPECT_EQ(count_misses(objects), 0U);
  EXPECT_EQ(disk_cache->totals().pinned, total_bytes);
  expect_space_is_counted();
}

TEST_F(Shards, ALargeIndexOfFormat1ServesBeforeItsFilesHaveBeenLookedAt) {
  write_format_1(objects);
  must(Database::open({.path = scratch.path() + "/index.db"}))->put("padding", noise(kMiB));
  open(32);
  EXPECT_GE(disk_cache->totals().used, total_bytes);
  EXPECT_EQ(disk_cache->totals().pinned, total_bytes);
  EXPECT_EQ(count_misses(objects), 0U);
}

TEST_F(Shards, TheirSumsMatchTheDiskThroughWritesAndEvictions) {
  open(8);
  write_all(objects);
  write_all(small_objects("other", 300));
  expect_space_is_counted();
  disk_cache->evict("s3://data", "other");
  write_all(objects);
  expect_space_is_counted();
}

TEST_F(Shards, FilesThatAKillLeftWithoutARecordAreRemoved) {
  open(1, 64 * kMiB);
  write_all(objects);
  const std::size_t files = data_files().size();
  disk_cache.reset();
  std::ofstream(scratch.path() + "/data/00/256000") << noise(kMiB);
  open(1, 64 * kMiB);
  EXPECT_EQ(data_files().size(), files);
  EXPECT_EQ(count_misses(objects), 0U);
  expect_space_is_counted();
}

TEST_F(Shards, AVerificationOutlastsARestartButNotAWrite) {
  const Object weights = object_named("weights", 33 * kChunkBytes);  // Two threads verify it.
  open(2);
  write_all({weights});
  EXPECT_FALSE(disk_cache->open_verified_file(weights, kPrincipal));
  EXPECT_TRUE(disk_cache->verify(weights, never_cancel));
  open(2);
  const std::uint64_t before = bytes_read_by_process();
  EXPECT_TRUE(disk_cache->open_verified_file(weights, kPrincipal));
  EXPECT_TRUE(disk_cache->verify(weights, never_cancel));
  EXPECT_LT(bytes_read_by_process() - before, kChunkBytes);

  disk_cache.reset();
  must(write_at(must(open_file(data_files().at(0), O_WRONLY)), "wrong", weights.size - 5));
  open(2);
  EXPECT_FALSE(disk_cache->open_verified_file(weights, kPrincipal));
  EXPECT_FALSE(disk_cache->verify(weights, never_cancel));
  EXPECT_EQ(count_misses({weights}), 1U);
}

TEST_F(Shards, ChunksThatBypassThePageCacheReadBackWhetherAlignedOrNot) {
  open(2);
  std::string memory(kChunkBytes + (2 * kDiskBlockBytes), '\0');
  const std::size_t aligned = -reinterpret_cast<std::uintptr_t>(memory.data()) % kDiskBlockBytes;
  for (std::uint64_t chunk = 0; chunk < large.chunks(); ++chunk) {
    const std::size_t start = aligned + (chunk % 2);
    const std::string bytes = bytes_of_chunk(large, chunk);
    bytes.copy(&memory[start], bytes.size());
    DiskSpace::ReservationPtr reservation = disk_cache->reserve(bytes.size(), {});
    EXPECT_TRUE(disk_cache->write(large, chunk, std::string_view(memory).substr(start, bytes.size()),
                                  kPrincipal, reservation, PageCacheUse::bypass));
  }
  EXPECT_EQ(count_misses({large}), 0U);
}

TEST_F(Shards, AFullCacheEvictsIdleBytesAheadOfItsWriters) {
  std::atomic<std::uint64_t> other_bytes = 0;
  disk_cache = must(DiskCache::open(
      {.folder = scratch.path(), .capacity = 64 * kGiB, .other_bytes = [&] { return other_bytes.load(); }}));
  const std::vector<Object> active = small_objects("active", 10);
  write_all(active);
  write_all({object_named("idle/first", 33 * kChunkBytes), object_named("idle/second", 2 * kChunkBytes),
             object_named("idle/third", 2 * kChunkBytes)});
  disk_cache->mark_idle("s3://data", "idle/");
  disk_cache->flush();
  other_bytes = disk_cache->usable_bytes() - disk_cache->totals().used;
  // The writer evicts one batch of 32 MiB, which is the first object.
  ASSERT_TRUE(disk_cache->reserve(kSmallBytes, {}));
  EXPECT_FALSE(sleep_for(4s, [&] { return !disk_cache->find(object_named("idle/third", 2 * kChunkBytes)); }));
  EXPECT_EQ(count_misses(active), 0U);
  disk_cache.reset();
}

TEST_F(Shards, AnAnnouncedObjectIsEvictedOnlyWhenNothingElseIsLeft) {
  std::atomic<std::uint64_t> other_bytes = 0;
  disk_cache = must(DiskCache::open(
      {.folder = scratch.path(), .capacity = 64 * kMiB, .other_bytes = [&] { return other_bytes.load(); }}));
  const Object announced = object_named("oldest/first", 2 * kChunkBytes);
  const Object beside = object_named("oldest/second", 2 * kChunkBytes);
  const Object newest = object_named("newest/file", 2 * kChunkBytes);
  write_all({announced, beside, newest});
  disk_cache->flush();
  other_bytes = disk_cache->usable_bytes() - disk_cache->totals().used;
  {
    const auto announcement = disk_cache->announce(announced);
    const auto first = disk_cache->reserve(3 * kChunkBytes, {.may_evict_active = true});
    EXPECT_TRUE(first);
    EXPECT_EQ(count_misses({announced}), 0U);
    EXPECT_EQ(count_misses({beside, newest}), 4U);
    EXPECT_FALSE(
        disk_cache->reserve(2 * kChunkBytes, {.may_evict_active = true, .may_evict_announced = false}));
    EXPECT_TRUE(disk_cache->reserve(2 * kChunkBytes, {.may_evict_active = true}));
  }
  disk_cache.reset();
}

TEST_F(Shards, ReadersWritersAndEvictionsSideBySideSeeOnlyRightBytes) {
  std::atomic<std::uint64_t> other_bytes = (16 * kGiB) - (64 * kMiB) - (6 * kMiB);
  disk_cache = must(DiskCache::open({.folder = scratch.path(),
                                     .capacity = 16 * kGiB,
                                     .other_bytes = [&] { return other_bytes.load(); },
                                     .cores = 16,
                                     .max_open_files = 8}));
  std::atomic<std::size_t> hits = 0;
  must(parallel_for(6, 6, [&](std::size_t thread) {
    std::mt19937_64 random(thread);
    for (int step = 0; step < 150; ++step) {
      const std::uint64_t number = random() % 24;
      const Object object = object_named(format_text("{}/{}", number % 3, number),
                                         number < 4 ? kChunkBytes + 1 : 20'000, std::to_string(random() % 2));
      write(object, random() % object.chunks(), {.may_evict_active = true, .is_copy = random() % 4 == 0});
      hits += object.chunks() - count_misses({object});
      disk_cache->record_read(object, random() % 2);
      if (random() % 16 == 0) {
        disk_cache->evict(object.origin, std::to_string(number % 3));
        disk_cache->flush();
      }
    }
    return Result<>();
  }));
  EXPECT_GT(hits, 0U);
  disk_cache->evict("s3://data", "");
  other_bytes = 0;
  EXPECT_TRUE(data_files().empty());
  EXPECT_TRUE(disk_cache->largest_units(1).empty());
  expect_space_is_counted();
  disk_cache.reset();
}

}  // namespace
}  // namespace feedline
