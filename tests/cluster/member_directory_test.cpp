#include "cluster/membership/member_directory.h"

#include <gtest/gtest.h>

#include "support/fake_clock.h"

namespace feedline::cluster {
namespace {

TEST(MemberDirectory, KeepsTheYoungestHealthAndGossipsABoundedPart) {
  FakeClock clock;
  MemberDirectory directory(clock);
  for (MemberId id = 1; id <= 1000; ++id) {
    directory.merge(std::vector<MemberHealth>{{.id = id, .age = 5s, .used_bytes = 1}});
  }
  clock.advance(1s);
  directory.merge(std::vector<MemberHealth>{{.id = 1, .age = 7s, .used_bytes = 2},
                                            {.id = 2, .age = 3s, .used_bytes = 2}});
  EXPECT_EQ(directory.health_of(1)->used_bytes, 1U);
  EXPECT_EQ(directory.health_of(1)->age, 6s);
  EXPECT_EQ(directory.health_of(2)->used_bytes, 2U);

  const std::vector<MemberHealth> gossip = directory.health_to_gossip({.id = 500}, 1000);
  ASSERT_EQ(gossip.size(), MemberDirectory::kHealthInGossip + 1);
  EXPECT_EQ(gossip[1].id, 1U);
  EXPECT_EQ(gossip.back().id, 500U);
}

TEST(MemberDirectory, SendsNoticesToSubscribersAndToMembersThatAreNotKnownYet) {
  const Topic topic{.origin = "s3://data", .prefix = "run/"};
  MemberDirectory directory;
  directory.merge({.member = 1, .version = 2, .topics = {topic}});
  directory.merge({.member = 1, .version = 1});
  directory.merge({.member = 2, .version = 1});
  EXPECT_EQ(directory.recipients_of(topic, {3, 2, 1}), (std::vector<MemberId>{3, 1}));

  EXPECT_EQ(directory.merge({.member = 2, .version = 2, .topics = {topic}}), std::vector{topic});
  directory.merge({.member = 1, .version = 3});
  EXPECT_EQ(directory.recipients_of(topic, {2, 1}), std::vector<MemberId>{2});
  directory.erase_if([](MemberId id) { return id == 2; });
  EXPECT_TRUE(directory.topics_of("s3://data").empty());
}

}  // namespace
}  // namespace feedline::cluster
