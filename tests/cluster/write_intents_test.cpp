#include "cluster/unsent/write_intents.h"

#include <gtest/gtest.h>

#include "support/fake_clock.h"

namespace feedline::cluster {
namespace {

class Intents : public testing::Test {
 protected:
  static UnsentFolder folder(const std::string& prefix) {
    return {.origin = "origin", .prefix = prefix, .is_write_back = true};
  }

  void change(const std::string& prefix) {
    own.add(folder(prefix));
    own.publish(never_cancel);
    ASSERT_TRUE(std::ranges::any_of(
        broadcasts.back(), [&](const UnsentFolder& intent) { return covers(intent, "origin", prefix); }));
  }

  FakeClock clock;
  std::vector<std::vector<UnsentFolder>> broadcasts;
  OwnIntents own{
      [this](const std::vector<UnsentFolder>& intents, const Cancel&) { broadcasts.push_back(intents); },
      clock};
};

TEST_F(Intents, AreSentOnceForAFolderAndWithdrawnAfterItsLastChange) {
  change("run/");
  own.remove(folder("run/"));
  change("run/");
  EXPECT_EQ(broadcasts.size(), 1);
  own.remove(folder("run/"));
  clock.advance(1s);
  EXPECT_EQ(own.changed_lately("origin", {.path = "run/file"}).at(0).age, 1s);
  own.renew(never_cancel);
  EXPECT_FALSE(broadcasts.back().at(0).is_write_back);
  clock.advance(1s);
  own.renew(never_cancel);
  own.renew(never_cancel);
  EXPECT_EQ(broadcasts.size(), 3);
  EXPECT_TRUE(broadcasts.back().empty());
}

TEST_F(Intents, NameAFewFilesAndThenStandForTheWholeFolder) {
  const auto recalls = [&](const Recall& recall) {
    return is_recalled(broadcasts.back().at(0), "origin", recall);
  };
  for (int number = 0; number < 1000; ++number) {
    const std::string path = format_text("run/shard-{}", number);
    own.add(folder("run/"), hash_of_name(path));
    own.publish(never_cancel);
    ASSERT_TRUE(recalls({.path = path}));
    ASSERT_TRUE(recalls({.path = "run/", .scope = Recall::Scope::folder}));
    ASSERT_EQ(recalls({.path = "run/another"}), number >= 32);
  }
  EXPECT_EQ(broadcasts.size(), 33);
}

TEST_F(Intents, ThatHaveBeenOvertakenAreIgnored) {
  PeerIntents theirs(clock);
  theirs.set({.holder = 1, .time = WallTime(2s), .folders = {folder("run/")}});
  theirs.set({.holder = 1, .time = WallTime(1s)});
  EXPECT_EQ(theirs.find([](const UnsentFolder&) { return true; }).size(), 1);
}

TEST_F(Intents, OfManyFoldersBecomeOneForTheirTree) {
  for (int number = 0; number < 1000; ++number) {
    change(format_text("data/{}/", number));
  }
  EXPECT_LT(broadcasts.size(), 40);
  EXPECT_FALSE(covers(broadcasts.back().at(0), "origin", "other/"));
}

}  // namespace
}  // namespace feedline::cluster
