#include <fcntl.h>

#include <fstream>

#include "base/cancel.h"
#include "base/units.h"
#include "database/database.h"
#include "database/sqlite_salvage.h"
#include "support/faulty_disk.h"
#include "support/scratch.h"

namespace feedline {
namespace {

using DatabaseRows = std::map<std::string, std::string>;

DatabaseRows rows_in(Database& database) {
  DatabaseRows rows;
  database.for_each(
      "", [&](const std::string& key, const std::string& value) { return rows.emplace(key, value).second; });
  return rows;
}

/// A database as a kill leaves it: the first half of its rows in the file, and the rest in the log.
class KilledDatabase : public testing::TestWithParam<bool> {
 protected:
  /// A page of 4 KiB holds no more rows than this.
  static constexpr std::size_t kRowsOnAPage = 4096 / 150;

  KilledDatabase() {
    const Scratch first;
    for (int half = 0; half < 2; ++half) {
      const auto database = open(first.path() + "/db");
      for (int number = half; number < 300; number += 2) {
        // A few rows go on in overflow pages.
        const std::string key = format_text("row {:04}", number * 7 % 300);
        database->put(key, rows[key] = noise(number % 97 == 0 ? 9000 : 140, number));
        if (number % 100 < 2) {
          database->flush();
        }
      }
      database->flush();
      for (const char* suffix : {"", "-wal"}) {
        files[suffix] = must(read_file(first.path() + "/db" + suffix, kGiB));
      }
    }
  }

  static std::unique_ptr<Database> open(const std::string& path) {
    return must(Database::open({.path = path, .log_limit = kGiB, .large_values = GetParam()}));
  }

  static void write_files(const Scratch& scratch, const std::map<std::string, std::string>& by_suffix) {
    for (const auto& [suffix, bytes] : by_suffix) {
      std::ofstream(format_text("{}/db{}", scratch.path(), suffix)) << bytes;
    }
  }

  /// Opens a copy of the files, and checks that no more than `pages` pages' rows are lost or wrong.
  void expect_rest_survives(const std::map<std::string, std::string>& damaged, std::size_t pages) const {
    const Scratch scratch;
    write_files(scratch, damaged);
    const auto database = open(scratch.path() + "/db");
    rows_in(*database);
    ASSERT_TRUE(database->is_healthy());
    const DatabaseRows surviving = rows_in(*database);
    EXPECT_GE(surviving.size() + (pages * kRowsOnAPage), rows.size());
    EXPECT_TRUE(std::ranges::includes(rows, surviving));
    EXPECT_TRUE(surviving.size() == rows.size() || database->has_new_losses());
    for (const auto& [key, value] : surviving) {
      ASSERT_EQ(database->get(key), value) << key;
    }
  }

  DatabaseRows rows;
  std::map<std::string, std::string> files;  // By suffix.
};

TEST_P(KilledDatabase, AllRowsCanBeSalvaged) {
  const Scratch scratch;
  write_files(scratch, files);
  EXPECT_FALSE(has_damaged_log(scratch.path() + "/db"));
  DatabaseRows salvaged;
  must(salvage_rows(scratch.path() + "/db", [&](std::string_view key, std::string_view stored) {
    EXPECT_TRUE(salvaged.emplace(key, stored.substr(sizeof(std::uint64_t))).second);
    return Result<>();
  }));
  std::erase_if(salvaged, [](const auto& row) { return !row.first.starts_with("row"); });
  EXPECT_TRUE(salvaged == rows);
}

TEST_P(KilledDatabase, AFlippedBitCostsOnePageAtMost) {
  std::mt19937_64 random(1);  // NOLINT(*-msc*, bugprone-random-generator-seed)
  for (int round = 0; round < 40; ++round) {
    std::map<std::string, std::string> damaged = files;
    std::string& bytes = damaged[round % 2 == 0 ? "" : "-wal"];
    // Headers are a small share of the bytes, and damage to them reaches furthest.
    const std::size_t page = random() % (bytes.size() / kSqlitePageBytes);
    const std::size_t start = round % 2 == 0 ? page * kSqlitePageBytes : page * (kSqlitePageBytes + 24);
    const std::size_t offset = (start + (random() % (round % 4 < 2 ? 120 : kSqlitePageBytes))) % bytes.size();
    bytes[offset] = static_cast<char>(bytes[offset] ^ (1U << (random() % 8)));
    SCOPED_TRACE(format_text("round {}, offset {}", round, offset));
    expect_rest_survives(damaged, 1);
  }
}

TEST_P(KilledDatabase, ALostHeaderOrRootPageHidesNoOtherPage) {
  const Scratch scratch;
  write_files(scratch, files);
  open(scratch.path() + "/db");
  // The second page holds no rows, and the third is the table's root.
  for (const std::size_t page : {0, 1, 2, 3}) {
    std::string bytes = must(read_file(scratch.path() + "/db", kGiB));
    bytes.replace(page * kSqlitePageBytes, kSqlitePageBytes, noise(kSqlitePageBytes));
    SCOPED_TRACE(page);
    expect_rest_survives({{"", bytes}}, page < 2 ? 0 : 1);
  }
}

INSTANTIATE_TEST_SUITE_P(WithAndWithoutLargeValues, KilledDatabase, testing::Bool());

TEST(DatabaseFaults, AReadCorrectsOneFlippedBitAndDropsAWorseRow) {
  const Scratch scratch;
  const Database::Options options{.path = scratch.path() + "/db", .large_values = true};
  must(Database::open(options))
      ->apply({{"one", "a first value"}, {"two", "a second value"}, {"three", "intact"}});
  const std::string bytes = must(read_file(options.path, kMiB));
  must(write_at(must(open_file(options.path, O_WRONLY)), "First", bytes.find("first")));
  must(write_at(must(open_file(options.path, O_WRONLY)), "SEcond", bytes.find("second")));
  const auto database = must(Database::open(options));
  EXPECT_EQ(database->get("one"), "a first value");
  EXPECT_FALSE(database->has_new_losses());
  EXPECT_EQ(database->get("two"), std::nullopt);
  EXPECT_TRUE(database->has_new_losses());
  EXPECT_EQ(rows_in(*database), (DatabaseRows{{"one", "a first value"}, {"three", "intact"}}));
  EXPECT_TRUE(database->is_healthy());
}

/// A database with one committed row, whose disk has just begun to fail.
class DatabaseOnAFullDisk : public testing::Test {
 protected:
  DatabaseOnAFullDisk() {
    database->put("old", "value");
    database->flush();
    disk.fail_commits(true);
  }

  const Scratch scratch;
  FaultyDisk disk;
  const Database::Options options{.path = scratch.path() + "/db", .large_values = true, .disk = &disk};
  std::unique_ptr<Database> database = must(Database::open(options));
};

TEST_F(DatabaseOnAFullDisk, RetainsItsChangesUntilTheDiskTakesThem) {
  for (int number = 0; number < 10; ++number) {
    database->put(std::to_string(number), noise(kMiB));
  }
  database->flush();
  EXPECT_FALSE(database->is_healthy());
  disk.fail_commits(false);
  database->flush();
  EXPECT_TRUE(database->is_healthy());
  EXPECT_FALSE(database->has_new_losses());
  database.reset();
  EXPECT_EQ(rows_in(*must(Database::open(options))).size(), 11U);
}

TEST_F(DatabaseOnAFullDisk, DropsTooManyChangesAndRemembersThat) {
  for (int number = 0; number < 33; ++number) {
    database->put(std::to_string(number), noise(kMiB));
  }
  EXPECT_LT(database->disk_bytes(), 33 * kMiB);
  disk.fail_commits(false);
  database.reset();

  database = must(Database::open(options));
  EXPECT_EQ(database->get("old"), "value");
  EXPECT_TRUE(database->has_new_losses());
  database->acknowledge_losses(database->losses());
  database.reset();
  EXPECT_FALSE(must(Database::open(options))->has_new_losses());
}

TEST(DatabaseFaults, ALargeFileIsRebuiltInTheBackgroundAndRetainsTheChangesMadeMeanwhile) {
  const Scratch scratch;
  const Database::Options options{.path = scratch.path() + "/db", .large_values = true};
  auto database = must(Database::open(options));
  const std::string value = noise(kMiB);
  for (int number = 0; number < 66; ++number) {
    database->put(std::to_string(number), value);
  }
  database.reset();
  must(write_at(must(open_file(options.path, O_WRONLY)), "no header", 0));

  database = must(Database::open(options));
  database->apply({{"0", std::nullopt}, {"new", "value"}});
  ASSERT_FALSE(sleep_for(1min, [&] { return database->is_healthy(); }));
  database.reset();
  database = must(Database::open(options));
  EXPECT_EQ(database->get("0"), std::nullopt);
  EXPECT_EQ(database->get("new"), "value");
  EXPECT_TRUE(database->get("65") == value);
}

TEST(DatabaseFaults, ADamagedFileOfAnotherFormatIsStillRefused) {
  const Scratch scratch;
  const std::string path = scratch.path() + "/db";
  must(Database::open({.path = path, .format = 2}))->put("key", "value");
  must(write_at(must(open_file(path, O_WRONLY)), "no header", 0));
  EXPECT_EQ(kind_of(Database::open({.path = path, .format = 1})), ErrorKind::failed);
  EXPECT_EQ(must(Database::open({.path = path, .format = 2}))->get("key"), "value");
}

}  // namespace
}  // namespace feedline
