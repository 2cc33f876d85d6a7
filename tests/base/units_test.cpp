#include "base/units.h"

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

}  // namespace
}  // namespace feedline
