#include "base/units.h"

#include <fcntl.h>

#include "crypto/hash.h"
#include "database/database.h"
#include "os/fd.h"
#include "support/scratch.h"

namespace feedline {
namespace {

TEST(Units, SizesAreReadAsPeopleWriteThem) {
  EXPECT_EQ(must(parse_size("1GB")), 1'000'000'000U);
  EXPECT_EQ(must(parse_size(" 1.5 gib ")), 3 * kGiB / 2);
  EXPECT_EQ(must(parse_size("20g")), 20 * kGiB);
  EXPECT_EQ(must(parse_size("4096")), 4096U);
  for (const char* text : {"", "GB", "-1", "1XB", "nan", "inf", "1 2", "99999999999TB"}) {
    EXPECT_EQ(kind_of(parse_size(text)), ErrorKind::usage) << text;
  }
}

TEST(Units, TimesAreReadAsPeopleWriteThem) {
  EXPECT_EQ(must(parse_duration("1h30m")), 90min);
  EXPECT_EQ(must(parse_duration("2 Days")), 48h);
  EXPECT_EQ(must(parse_duration("90")), 90s);
  EXPECT_EQ(must(parse_duration("NEVER")), kForever);
  for (const char* text : {"", "soon", "-1s", "1x", "s"}) {
    EXPECT_EQ(kind_of(parse_duration(text)), ErrorKind::usage) << text;
  }
}

TEST(Hash, KeepsThePublishedValueOfXxh3) {
  EXPECT_EQ(hash64(""), 0x2D06800538D394C2U);
}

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

}  // namespace
}  // namespace feedline
