#include "database/database.h"

#include <fcntl.h>

#include "base/units.h"
#include "support/scratch.h"

namespace feedline {
namespace {

TEST(Database, VisitsWrittenAndPendingRowsInOrder) {
  const Scratch scratch;
  const auto database = must(Database::open({.path = scratch.path() + "/db"}));
  std::vector<std::string> expected;
  for (int number = 1000; number < 2000; ++number) {
    database->put(expected.emplace_back(format_text("a{}", number)), "value");
    if (number == 1700) {
      database->flush();
    }
  }
  database->put("b", "outside");
  database->erase("a1500");
  std::erase(expected, "a1500");
  std::vector<std::string> seen;
  database->for_each(
      "a", [&](const std::string& key, const std::string&) { return !seen.emplace_back(key).empty(); });
  EXPECT_EQ(seen, expected);
}

TEST(Database, ShowsEachChangeOfARowThatWasJustRead) {
  const Scratch scratch;
  const auto database = must(Database::open({.path = scratch.path() + "/db"}));
  EXPECT_EQ(database->get("key"), std::nullopt);
  for (const std::optional<std::string>& value : {std::optional<std::string>("one"), {"two"}, {}}) {
    database->apply({{"key", value}});
    database->flush();
    EXPECT_EQ(database->get("key"), value);
    EXPECT_EQ(database->get("key"), value);
  }
}

TEST(Database, RefusesAnotherFormatAndLeavesItWhole) {
  const Scratch scratch;
  const std::string path = scratch.path() + "/db";
  must(Database::open({.path = path, .format = 2}))->put("key", "value");
  EXPECT_EQ(kind_of(Database::open({.path = path, .format = 1})), ErrorKind::failed);
  EXPECT_EQ(must(Database::open({.path = path, .format = 2}))->get("key"), "value");
}

TEST(Database, NeverReturnsADamagedValue) {
  const Scratch scratch;
  const std::string path = scratch.path() + "/db";
  must(Database::open({.path = path}))->put("key", "the right value");
  must(write_at(must(open_file(path, O_WRONLY)), "wrong", must(read_file(path, kMiB)).find("right")));
  EXPECT_EQ(must(Database::open({.path = path}))->get("key"), std::nullopt);
}

TEST(Database, AReaderNeverSeesAnOlderValueWhileCommitsGoOn) {
  const Scratch scratch;
  const auto database = must(Database::open({.path = scratch.path() + "/db", .log_limit = 64 * kKiB}));
  std::atomic<int> written = 0;
  constexpr int kCommits = 100;
  // The value is too long for the row cache.
  const auto value_of = [](int number) { return format_text("{:0600}", number); };
  database->put("key", value_of(0));
  must(parallel_for(3, 3, [&](std::size_t thread) {
    while (written < kCommits) {
      const std::string least = value_of(written);
      if (thread == 0) {
        database->put("key", value_of(written + 1));
        ++written;
        database->flush();
      } else if (thread == 1) {
        EXPECT_GE(database->get("key"), least);
      } else {
        database->for_each("", [&](const std::string&, const std::string& value) {
          EXPECT_GE(value, least);
          return true;
        });
      }
      std::this_thread::yield();
    }
    return Result<>();
  }));
  EXPECT_FALSE(database->has_new_losses());
  EXPECT_LT(database->disk_bytes(), 256 * kKiB);
}

}  // namespace
}  // namespace feedline
