#include <fstream>

#include "disk_cache/cached_objects.h"
#include "disk_cache/disk_label.h"

namespace feedline {
namespace {

/// Fails the writes to one folder.
class OneFailingFolder final : public DiskIo {
 public:
  void fail_in(std::string folder, int code) {
    const MutexLock lock(mutex_);
    folder_ = std::move(folder);
    code_ = code;
  }

  Result<> write(const Fd& file, std::string_view bytes, std::uint64_t offset) override {
    const MutexLock lock(mutex_);
    if (code_ != 0 && std::filesystem::read_symlink(file.path()).native().starts_with(folder_ + '/')) {
      return fail_system(code_, "cannot write");
    }
    return write_at(file, bytes, offset);
  }

  Result<> sync(const Fd& /*file*/) override { return {}; }

 private:
  Mutex mutex_;
  std::string folder_ FL_GUARDED_BY(mutex_);
  int code_ FL_GUARDED_BY(mutex_) = 0;
};

class SeveralDisks : public CachedObjects {
 protected:
  void TearDown() override { disk_cache.reset(); }

  [[nodiscard]] std::string folder(char name) const { return format_text("{}/{}", scratch.path(), name); }

  /// Each letter names a folder.
  [[nodiscard]] DiskCache::Options options_for(std::string_view names, std::uint64_t capacity = 256 * kMiB) {
    DiskCache::Options options{.folder = folder(names.front()), .capacity = capacity, .disk = &disk};
    for (const char name : names.substr(1)) {
      options.other_folders.push_back(folder(name));
    }
    return options;
  }

  void open(std::string_view names, std::uint64_t capacity = 256 * kMiB) {
    disk_cache.reset();
    disk_cache = must(DiskCache::open(options_for(names, capacity)));
  }

  [[nodiscard]] std::vector<Object> on_disk(const std::vector<Object>& all, std::size_t number) const {
    std::vector<Object> found;
    std::ranges::copy_if(all, std::back_inserter(found),
                         [&](const Object& object) { return disk_cache->disk_of(object) == number; });
    return found;
  }

  /// A large object that belongs on this disk.
  [[nodiscard]] Object large_object_on(std::size_t number, const std::string& name) const {
    Object object = object_named(name, 2 * kChunkBytes);
    while (disk_cache->disk_of(object) != number) {
      object.key += '+';
    }
    return object;
  }

  Result<> adopt(const Object& object) {
    const std::string path = folder('a') + "/staged";
    std::filesystem::remove(path);
    Checksums checksums;
    for (std::uint64_t chunk = 0; chunk < object.chunks(); ++chunk) {
      std::ofstream(path, std::ios::app) << bytes_of_chunk(object, chunk);
      checksums.append_range(checksums_of(bytes_of_chunk(object, chunk)));
    }
    return disk_cache->adopt_file(object, path, checksums, kPrincipal);
  }

  OneFailingFolder disk;
  const std::vector<Object> objects = small_objects("set", 240);
};

TEST_F(SeveralDisks, OneFolderOfObjectsIsSpreadOverAllAndFoundInAnyOrderOfDisks) {
  open("abc");
  write_all(objects, {.pinned_until = kPinnedForGood});
  for (std::size_t number = 0; number < 3; ++number) {
    EXPECT_GT(on_disk(objects, number).size(), objects.size() / 8);
  }
  open("cab");
  EXPECT_EQ(count_misses(objects), 0U);
  EXPECT_EQ(disk_cache->totals().pinned, objects.size() * kSmallBytes);
  EXPECT_TRUE(disk_cache->notices().empty());
}

TEST_F(SeveralDisks, ARemovedDiskCostsOnlyItsObjectsAndBringsThemBack) {
  open("abc");
  write_all(objects);
  const std::vector<Object> lost = on_disk(objects, 1);
  open("ca");
  EXPECT_EQ(count_misses(objects), lost.size());
  EXPECT_EQ(disk_cache->notices().size(), 1U);
  const std::vector<Object> meanwhile = small_objects("meanwhile", 60);
  write_all(meanwhile);
  open("bca");
  EXPECT_EQ(count_misses(objects) + count_misses(meanwhile), 0U);
}

TEST_F(SeveralDisks, AnAddedDiskCostsNothingAndANewVersionOnItKeepsThePin) {
  open("a");
  write_all(objects, {.pinned_until = kPinnedForGood});
  open("ba");
  EXPECT_EQ(count_misses(objects), 0U);
  std::vector<Object> changed = objects;
  std::ranges::for_each(changed, [](Object& object) { object.version = "2"; });
  changed.resize(20);
  write_all(changed);
  EXPECT_EQ(count_misses(changed), 0U);
  EXPECT_EQ(count_misses(objects), changed.size());
  EXPECT_EQ(disk_cache->totals().pinned, objects.size() * kSmallBytes);
}

TEST_F(SeveralDisks, WhateverLiesOnTheListedDisksIsFoundAfterAnyChanges) {
  std::mt19937_64 random(1);  // NOLINT(*-msc*, bugprone-random-generator-seed)
  std::map<char, std::vector<Object>> written;
  for (int round = 0; round < 12; ++round) {
    std::string names = "abcd";
    std::ranges::shuffle(names, random);
    names.resize(1 + (random() % names.size()));
    if (round % 5 == 4) {
      disk_cache.reset();
      std::ofstream(folder(names.back()) + "/disk") << "damaged";
    }
    open(names);
    for (const char name : names) {
      EXPECT_EQ(count_misses(written[name]), 0U) << round << ' ' << names;
    }
    for (const Object& object : small_objects(std::to_string(round), 20)) {
      written[names.at(disk_cache->disk_of(object))].push_back(object);
      write_all({object});
    }
  }
}

TEST_F(SeveralDisks, AFailingDiskLeavesItsShareToTheOthers) {
  open("abc");
  write_all(objects);
  const std::size_t share = on_disk(objects, 2).size();
  disk.fail_in(folder('c'), EIO);
  const std::vector<Object> later = small_objects("later", 60);
  write_all(later);
  EXPECT_EQ(count_misses(objects), share);
  EXPECT_EQ(count_misses(later), 0U);
  EXPECT_TRUE(disk_cache->disks().at(2).problem.contains("Input/output error"));
  EXPECT_EQ(disk_cache->disks().at(1).problem, "");
}

TEST_F(SeveralDisks, AFullDiskGoesOnServingWhileTheOthersTakeNewObjects) {
  open("ab");
  write_all(objects);
  disk.fail_in(folder('b'), ENOSPC);
  const std::vector<Object> later = small_objects("later", 60);
  write_all(later);
  EXPECT_EQ(count_misses(objects) + count_misses(later), 0U);
  ASSERT_FALSE(sleep_for(1min, [&] { return must(read_disk_label(folder('a')))->members.size() == 1; }));
  disk.fail_in("", 0);
  open("ab");
  EXPECT_EQ(count_misses(objects) + count_misses(later), 0U);
}

TEST_F(SeveralDisks, AFolderThatCannotBeOpenedIsLeftOutUnlessItIsTheMainOne) {
  std::ofstream(folder('b')) << "a file";
  open("abc");
  write_all(objects);
  EXPECT_EQ(count_misses(objects), 0U);
  EXPECT_TRUE(disk_cache->disks().at(1).problem.contains(folder('b')));
  EXPECT_FALSE(DiskCache::open(options_for("bd")));
}

TEST_F(SeveralDisks, AFolderOfAnotherCacheIsRefused) {
  open("ab");
  EXPECT_EQ(kind_of(DiskCache::open(options_for("cb"))), ErrorKind::unavailable);
}

TEST_F(SeveralDisks, OneFolderOrOneFileSystemIsCountedOnce) {
  open("a", 0);
  const auto alone = static_cast<double>(disk_cache->totals().capacity);
  std::filesystem::create_directory_symlink(folder('a'), folder('l'));
  open("alba", 0);
  EXPECT_EQ(disk_cache->disk_count(), 2U);
  EXPECT_NEAR(static_cast<double>(disk_cache->totals().capacity), alone, alone / 4);
}

TEST_F(SeveralDisks, TheCapacityIsSharedSoThatOneFileCanTakeMostOfIt) {
  open("abc", 12 * kMiB);
  write_all(objects);
  const Object large = object_named("large", 10 * kChunkBytes);
  write_all({large}, {.may_evict_active = true});
  EXPECT_EQ(count_misses({large}), 0U);
  EXPECT_LE(disk_bytes_beneath(scratch.path()), 12 * kMiB);
}

TEST_F(SeveralDisks, AnAdoptedOrRenamedFileStaysOnItsDisk) {
  open("ab");
  const Object written = large_object_on(1, "written");
  const Object renamed = large_object_on(1, "renamed");
  write_all({object_named(written.key, written.size, "older")}, {.pinned_until = kPinnedForGood});
  must(adopt(written));
  disk_cache->rekey(written, renamed, kPrincipal, [](std::uint64_t) { return true; });
  EXPECT_EQ(count_misses({renamed}), 0U);
  EXPECT_FALSE(disk_cache->find(written));
  EXPECT_EQ(disk_cache->totals().pinned, renamed.size);
  ASSERT_EQ(data_files().size(), 1U);
  EXPECT_TRUE(std::filesystem::equivalent(data_files().front(), folder('a') + "/staged"));
}

TEST_F(SeveralDisks, AdoptedFilesDoNotFillTheMainDiskBeyondItsShare) {
  open("ab", 10 * kMiB);
  must(adopt(object_named("first", 3 * kChunkBytes)));
  EXPECT_EQ(kind_of(adopt(object_named("second", 3 * kChunkBytes))), ErrorKind::must_copy);
}

}  // namespace
}  // namespace feedline
