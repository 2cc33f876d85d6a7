#include "cluster/unsent/unsent_notices.h"

#include <gtest/gtest.h>

#include "support/fake_clock.h"

namespace feedline::cluster {
namespace {

class Notices : public testing::Test {
 protected:
  static UnsentFolder folder(const std::string& prefix) { return {.origin = "origin", .prefix = prefix}; }

  void change(const std::string& prefix) {
    own.add(folder(prefix));
    own.publish(never_cancel);
    ASSERT_TRUE(std::ranges::any_of(
        broadcasts.back(), [&](const UnsentFolder& notice) { return covers(notice, "origin", prefix); }));
  }

  FakeClock clock;
  std::vector<std::vector<UnsentFolder>> broadcasts;
  OwnNotices own{
      [this](const std::vector<UnsentFolder>& notices, const Cancel&) { broadcasts.push_back(notices); },
      clock};
};

TEST_F(Notices, AreSentOnceForAFolderAndWithdrawnAfterItsLastChange) {
  change("run/");
  own.remove(folder("run/"));
  change("run/");
  EXPECT_EQ(broadcasts.size(), 1);
  own.remove(folder("run/"));
  clock.advance(1s);
  EXPECT_EQ(own.changed_lately("origin", {.path = "run/file"}).at(0).age, 1s);
  own.renew(2s, never_cancel);
  EXPECT_EQ(broadcasts.back().size(), 1);
  clock.advance(1s);
  own.renew(2s, never_cancel);
  own.renew(2s, never_cancel);
  EXPECT_EQ(broadcasts.size(), 3);
  EXPECT_TRUE(broadcasts.back().empty());
}

TEST_F(Notices, OfManyFoldersBecomeOneForTheirTree) {
  for (int number = 0; number < 1000; ++number) {
    change(format_text("data/{}/", number));
  }
  EXPECT_LT(broadcasts.size(), 40);
  EXPECT_FALSE(covers(broadcasts.back().at(0), "origin", "other/"));
}

}  // namespace
}  // namespace feedline::cluster
