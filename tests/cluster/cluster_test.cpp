#include <gtest/gtest.h>

#include <random>
#include <ranges>

#include "cluster/data/fan_out.h"
#include "cluster/etcd_address/etcd_address.h"
#include "cluster/locks/file_lock.h"
#include "cluster/placement/peer_placement.h"
#include "cluster/rpc/peer_messages.h"
#include "disk_cache/disk_cache.h"
#include "support/scratch.h"

namespace feedline::cluster {
namespace {

std::vector<Member> members_with(std::initializer_list<std::uint64_t> capacities) {
  std::vector<Member> members;
  for (const std::uint64_t capacity : capacities) {
    members.push_back(
        {.id = members.size() + 1, .capacity = capacity * kGiB, .born = WallTime(members.size() * 1s)});
  }
  return members;
}

// Members of all releases must agree on these.
TEST(Placement, NeverChanges) {
  const Object small{.origin = "s3://data", .key = "train/cat.jpg", .version = "1", .size = 1000};
  const Object large{.origin = "s3://data", .key = "model.safetensors", .version = "1", .size = kGiB};
  EXPECT_EQ(placement_key_of(small, 0), 1306123898032567395U);
  EXPECT_EQ(placement_key_of(large, 7), 17179964554578172111U);
  EXPECT_EQ(placement_key_of(large, 8), 2490628525867103630U);
  EXPECT_EQ(placement_key_of_listing("s3://data", "train/cats/"), 10648600378217148697U);

  const std::vector<Member> members = members_with({100, 200, 100, 400, 50});
  std::string ranks;
  for (PlacementKey placement_key = 0; placement_key < 8; ++placement_key) {
    for (const std::size_t position : rank_members(members, placement_key, members.size())) {
      ranks += std::to_string(position);
    }
    ranks += ' ';
  }
  EXPECT_EQ(ranks, "23014 32014 21430 31204 13402 30412 12340 41203 ");
}

TEST(Placement, FollowsTheCapacitiesAndMovesOnlyANewcomersShare) {
  const std::vector<Member> members = members_with({100, 200, 300, 400});
  std::array<int, 4> owned{};
  for (PlacementKey placement_key = 0; placement_key < 10'000; ++placement_key) {
    const std::size_t owner = rank_members(members, placement_key, 1).front();
    ++owned.at(owner);
    EXPECT_TRUE(owner == 3 || owner == rank_members(std::span(members).first(3), placement_key, 1).front());
  }
  for (std::size_t index = 0; index < owned.size(); ++index) {
    EXPECT_NEAR(owned.at(index), 1000.0 * static_cast<double>(index + 1), 200);
  }
}

TEST(Placement, FindsTheOwnerFromBeforeManyJoins) {
  std::vector<Member> members = members_with({1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1});
  for (Member& member : members) {
    member.born = member.id <= 2 ? WallTime() : WallTime(1h);
  }
  for (PlacementKey placement_key = 0; placement_key < 500; ++placement_key) {
    std::vector<std::size_t> asked = earlier_owners(members, placement_key, 1);
    asked.push_back(rank_members(members, placement_key, 1).front());
    EXPECT_TRUE(
        std::ranges::contains(asked, rank_members(std::span(members).first(2), placement_key, 1).front()));
  }
}

TEST(FanOut, RefersEachTakerToAnEarlierOneThatServesAtMostTwo) {
  for (const FanOut::TreeRoot top : {FanOut::TreeRoot::owner, FanOut::TreeRoot::first_requester}) {
    FanOut fan_out;
    std::map<MemberId, unsigned> served;
    for (MemberId requester = 1; requester <= 100; ++requester) {
      const MemberId holder = fan_out.refer("group", requester, top, {});
      EXPECT_LT(holder, requester);
      EXPECT_LE(++served[holder], 2);
      EXPECT_EQ(fan_out.refer("group", requester, top, {}), holder);
    }
    EXPECT_EQ(served[0], top == FanOut::TreeRoot::owner ? 2 : 1);
    EXPECT_EQ(fan_out.refer("group", 101, top, Instant(1min)), 0);
  }
}

TEST(Holds, AreWhatAModeForEachByteWouldBe) {
  std::mt19937 random(1);  // NOLINT(*-msc*, bugprone-random-generator-seed)
  std::vector<FileLock> locks;
  std::array<std::array<FileLock::Mode, 20>, 2> expected{};
  for (int step = 0; step < 500; ++step) {
    const auto [first, last] = std::minmax({random() % 20, random() % 20});
    const FileLock change{.owner = random() % 2,
                          .first = static_cast<std::int64_t>(first),
                          .last = static_cast<std::int64_t>(last),
                          .mode = static_cast<FileLock::Mode>(random() % 3)};
    apply_lock_change(locks, change);
    std::ranges::fill(std::span(expected.at(change.owner)).subspan(first, last - first + 1), change.mode);

    decltype(expected) found{};
    for (const FileLock& lock : locks) {
      for (std::int64_t byte = lock.first; byte <= lock.last; ++byte) {
        ASSERT_EQ(std::exchange(found.at(lock.owner).at(byte), lock.mode), FileLock::Mode::none);
      }
    }
    ASSERT_EQ(found, expected);
  }
}

TEST(Wire, OpensOnlyWithItsSecretAndContextAndEveryBitIntact) {
  const Cipher cipher("token");
  const std::string encrypted =
      encrypt_message(cipher, "here", ForgetRequest{.origin = "origin", .path = "a\xff path"});
  EXPECT_FALSE(encrypted.contains("path"));
  EXPECT_EQ(std::get<ForgetRequest>(must(decrypt_message(cipher, "here", encrypted))).path, "a\xff path");
  EXPECT_FALSE(decrypt_message(Cipher("other"), "here", encrypted));
  EXPECT_FALSE(decrypt_message(cipher, "there", encrypted));
  for (std::size_t index = 0; index < encrypted.size(); ++index) {
    std::string damaged = encrypted;
    damaged[index] ^= 1;
    EXPECT_FALSE(decrypt_message(cipher, "here", damaged));
    EXPECT_FALSE(decrypt_message(cipher, "here", encrypted.substr(0, index)));
  }
}

TEST(Wire, TakesTheMessagesOfAReleaseWithOtherFields) {
  const Cipher cipher("token");
  // In CBOR: ["agreed", {"later": 1}] and ["later", null].
  EXPECT_EQ(std::get<Ack>(must(decrypt_message(cipher, "",
                                               cipher.encrypt("",
                                                              "\x82\x66"
                                                              "agreed\xa1\x65later\x01"))))
                .bytes,
            0);
  EXPECT_EQ(decrypt_message(cipher, "", cipher.encrypt("", "\x82\x65later\xf6")).error().kind,
            ErrorKind::not_found);
}

TEST(EtcdAddress, IsReadAsPeopleTypeIt) {
  const EtcdAddress address =
      must(parse_etcd_address(" ETCD://One, [::1]:12379 ,/Team/\r\n", {{"ETCDCTL_USER", "me:a:b"}}));
  EXPECT_EQ(address.urls, (std::vector<std::string>{"http://one:2379", "http://[::1]:12379"}));
  EXPECT_EQ(std::tie(address.name, address.user, address.password), std::tuple("team", "me", "a:b"));
  EXPECT_EQ(must(parse_etcd_address("etcds://one", {})).urls.front(), "https://one:2379");
  for (const char* wrong : {"", "etcd://", "etcd:///name", "one:2379", "etcd://one:x", "etcd://one/a/b"}) {
    EXPECT_FALSE(parse_etcd_address(wrong, {})) << wrong;
  }
}

TEST(Copies, GiveWayToWhatIsKeptForTheClusterAndNeverDisplaceIt) {
  const Scratch scratch;
  const auto disk_cache = must(DiskCache::open({.folder = scratch.path(), .capacity = 20 * kMiB}));
  const Object object{.origin = "origin", .key = "large", .version = "1", .size = 32 * kMiB};
  const std::string bytes(kChunkBytes, 'x');
  const auto put_group = [&](std::uint64_t group, bool is_copy) {
    return std::ranges::all_of(
        std::views::iota(group * kChunksPerGroup, (group + 1) * kChunksPerGroup), [&](std::uint64_t chunk) {
          DiskSpace::ReservationPtr reservation = disk_cache->reserve(kChunkBytes, {.is_copy = is_copy});
          return reservation && disk_cache->write(object, chunk, bytes, 1, reservation);
        });
  };
  const auto has_group = [&](std::uint64_t group) {
    return disk_cache->contains(object, feedline::ChunkRange{group * kChunksPerGroup, kChunksPerGroup});
  };

  EXPECT_TRUE(put_group(0, false) && put_group(1, true) && put_group(2, false));
  EXPECT_FALSE(put_group(3, true));
  EXPECT_TRUE(has_group(0) && !has_group(1) && has_group(2));
  std::string read(kChunkBytes, '?');
  EXPECT_EQ(disk_cache->read(object, 1, 16 * kMiB, read), DiskCache::ReadResult::hit);
  EXPECT_EQ(read, bytes);
  EXPECT_LE(disk_cache->totals().used, 20 * kMiB);
}

}  // namespace

}  // namespace feedline::cluster
