#include "metadata/listing_cache.h"

#include <filesystem>

#include "base/packing.h"
#include "support/fake_clock.h"
#include "support/scratch.h"

namespace feedline {
namespace {

class ListingCacheTest : public testing::Test {
 protected:
  ListingCacheTest() { open(kMiB, 16 * kMiB); }

  void open(std::uint64_t memory_bytes, std::uint64_t disk_bytes) {
    cache.reset();
    cache = must(ListingCache::open({.path = scratch.path() + "/listings.db",
                                     .memory_bytes = memory_bytes,
                                     .disk_bytes = disk_bytes,
                                     .clock = &clock}));
  }

  /// A listing of `files` files that is begun now. A second then passes.
  TimedListing make_listing(std::size_t files = 3) {
    ListingPage::Builder builder;
    for (std::size_t number = 0; number < files; ++number) {
      builder.add_as_named({.name = format_text("file-{}", number), .version = "v1", .size = number});
    }
    const WallTime time = clock.wall_now();
    clock.advance(1s);
    return {.listing = std::make_shared<const Listing>(std::move(builder).finish("")), .time = time};
  }

  TimedListing put(std::string_view prefix, std::size_t files = 3) {
    TimedListing listed = make_listing(files);
    cache->put(alice, prefix, listed);
    return listed;
  }

  bool has_expired(const SourceIdentity& identity, std::string_view prefix, const void* viewer = nullptr) {
    const TimedListing found = cache->find(identity, prefix, viewer);
    EXPECT_TRUE(found.listing) << prefix << " must stay, for use in an outage";
    return found.time == WallTime();
  }

  std::ptrdiff_t count_files() {
    return std::ranges::distance(std::filesystem::directory_iterator(scratch.path() + "/listings.pages"));
  }

  const SourceIdentity alice{.origin = "s3://data", .principal = "alice"};
  const SourceIdentity bob{.origin = "s3://data", .principal = "bob"};
  const Scratch scratch;
  FakeClock clock;
  std::unique_ptr<ListingCache> cache;
};

TEST_F(ListingCacheTest, ShowsAListingOnlyToTheIdentityThatMadeIt) {
  const TimedListing listed = put("train/");
  EXPECT_EQ(cache->find(alice, "train/").listing, listed.listing);
  EXPECT_EQ(cache->find(alice, "train/").time, listed.time);
  EXPECT_FALSE(cache->find(bob, "train/").listing);
  cache->erase(alice, "train/");
  EXPECT_FALSE(cache->find(alice, "train/").listing);
}

TEST_F(ListingCacheTest, AnOlderListingDoesNotReplaceANewerOne) {
  const TimedListing older = make_listing(1);
  const TimedListing newer = put("train/", 2);
  cache->put(alice, "train/", older);
  EXPECT_EQ(cache->find(alice, "train/").listing, newer.listing);
}

TEST_F(ListingCacheTest, ExpiresAFolderOrATreeForEveryIdentity) {
  for (const char* prefix : {"train/", "train/cats/", "training/"}) {
    cache->put(bob, prefix, put(prefix));
  }
  cache->expire(alice.origin, "train/", ListingCache::Scope::folder);
  EXPECT_TRUE(has_expired(alice, "train/"));
  EXPECT_TRUE(has_expired(bob, "train/"));
  EXPECT_FALSE(has_expired(alice, "train/cats/"));

  cache->expire(alice.origin, "train/", ListingCache::Scope::tree);
  EXPECT_TRUE(has_expired(alice, "train/cats/"));
  EXPECT_FALSE(has_expired(alice, "training/"));
  EXPECT_EQ(cache->last_change(alice.origin, "train/cats/"), clock.wall_now());
  EXPECT_EQ(cache->last_change(alice.origin, "training/"), WallTime());
}

TEST_F(ListingCacheTest, AnExpiryAlsoAppliesToAListingThatWasBeingFetched) {
  const TimedListing in_flight = make_listing();
  cache->expire(alice.origin, "train/", ListingCache::Scope::folder);
  clock.advance(1s);
  cache->put(alice, "train/", in_flight);
  EXPECT_TRUE(has_expired(alice, "train/"));
  put("train/");
  EXPECT_FALSE(has_expired(alice, "train/"));
}

TEST_F(ListingCacheTest, AWriteExpiresTheFolderForEveryViewerButTheWriter) {
  const int writer = 0;
  const int other = 0;
  put("train/");
  cache->record_write(alice.origin, "train/", &writer);
  EXPECT_FALSE(has_expired(alice, "train/", &writer));
  EXPECT_TRUE(has_expired(alice, "train/", &other));

  // The second writer has still not seen the first one's change.
  cache->record_write(alice.origin, "train/", &other);
  EXPECT_TRUE(has_expired(alice, "train/", &writer));
  EXPECT_TRUE(has_expired(alice, "train/", &other));

  clock.advance(1s);
  put("train/");
  EXPECT_FALSE(has_expired(alice, "train/", &other));
}

TEST_F(ListingCacheTest, BeyondItsMemoryItReloadsTheLeastRecentlyUsedFromDisk) {
  const std::uint64_t listing_bytes = make_listing(300).listing->memory_bytes();
  open(listing_bytes * 5 / 2, 16 * kMiB);
  const TimedListing first = put("first/", 300);
  const TimedListing second = put("second/", 300);
  cache->find(alice, "first/");
  put("third/", 300);

  // A listing that stayed in memory is the very same object.
  EXPECT_EQ(cache->find(alice, "first/").listing, first.listing);
  const TimedListing reloaded = cache->find(alice, "second/");
  ASSERT_TRUE(reloaded.listing);
  EXPECT_NE(reloaded.listing, second.listing);
  EXPECT_EQ(reloaded.listing->last_page().fingerprint(), second.listing->last_page().fingerprint());
  EXPECT_EQ(reloaded.time, second.time);
}

TEST_F(ListingCacheTest, BeyondItsDiskSpaceItDropsTheOldestListings) {
  constexpr int kFolders = 60;  // They take about 2.5 MiB.
  open(0, kMiB);
  for (int folder = 0; folder < kFolders; ++folder) {
    put(format_text("{}/", folder), 1000);
  }
  open(0, kMiB);
  std::uint64_t stored_bytes = 0;
  for (int folder = 0; folder < kFolders; ++folder) {
    const TimedListing found = cache->find(alice, format_text("{}/", folder));
    EXPECT_TRUE(found.listing || stored_bytes == 0) << folder << " was dropped before an older one";
    stored_bytes += found.listing ? found.listing->totals().bytes : 0;
  }
  EXPECT_GT(stored_bytes, 0U);
  EXPECT_LE(stored_bytes, kMiB);
}

TEST_F(ListingCacheTest, AListingOfMoreThanHalfItsDiskSpaceStaysInMemoryOnly) {
  open(kMiB, kMiB);
  put("huge/", 15'000);
  EXPECT_TRUE(cache->find(alice, "huge/").listing);
  open(kMiB, kMiB);
  EXPECT_FALSE(cache->find(alice, "huge/").listing);
}

TEST_F(ListingCacheTest, ListingsAndTheirExpirySurviveReopening) {
  const TimedListing large = put("large/", 40'000);
  put("expired/");
  cache->expire(alice.origin, "expired/", ListingCache::Scope::folder);
  open(kMiB, 16 * kMiB);

  const TimedListing found = cache->find(alice, "large/");
  ASSERT_TRUE(found.listing);
  EXPECT_EQ(found.time, large.time);
  EXPECT_EQ(found.listing->size(), 40'000U);
  EXPECT_EQ(must(found.listing->find("file-39999")).value_or({}).size, 39'999U);
  EXPECT_TRUE(has_expired(alice, "expired/"));
}

TEST_F(ListingCacheTest, ALargeListingHasOneFileAndTakesLittleMemory) {
  put("large/", 3000);
  const std::uint64_t file = cache->find(alice, "large/").listing->file()->number();
  EXPECT_LT(cache->find(alice, "large/").listing->memory_bytes(), 3000U);
  put("large/", 3000);
  EXPECT_EQ(cache->find(alice, "large/").listing->file()->number(), file) << "it is unchanged";
  put("large/", 3001);
  EXPECT_EQ(count_files(), 1);
  cache->erase(alice, "large/");
  EXPECT_EQ(count_files(), 0);
}

TEST_F(ListingCacheTest, FilesThatACrashLeftAreDeletedAndTheOthersAreCounted) {
  put("large/", 3000);
  const std::uint64_t file_bytes = cache->files().disk_bytes();
  const std::shared_ptr<ListingFile> unfinished = cache->files().create();
  must(unfinished->append("pages"));
  open(kMiB, 16 * kMiB);
  const Cancel timeout = cancel_after(10s);
  while ((count_files() > 1 || cache->files().disk_bytes() != file_bytes) && sleep_for(1ms, timeout)) {
  }
  EXPECT_EQ(count_files(), 1);
  EXPECT_EQ(cache->files().disk_bytes(), file_bytes);
  EXPECT_TRUE(cache->find(alice, "large/").listing);
}

TEST_F(ListingCacheTest, ALargeListingOfTheFirstReleaseIsMovedToAFile) {
  const TimedListing old = make_listing(33'000);  // Its rows take two pieces.
  const ListingPage& page = old.listing->last_page();
  const std::string key = alice.origin + "/large/" + '\0' + alice.principal;
  cache.reset();
  auto database = must(Database::open({.path = scratch.path() + "/listings.db", .large_values = true}));
  database->put('S' + key, pack(old.time.time_since_epoch().count(), page.fingerprint(),
                                page.row_bytes().size(), page.text().size()));
  for (const auto& [start, bytes] :
       {std::pair(0UL, page.row_bytes()), {page.row_bytes().size(), page.text()}}) {
    for (std::uint64_t done = 0; done < bytes.size(); done += kMiB) {
      database->put('P' + key + '\0' + pack(start + done), std::string(bytes.substr(done, kMiB)));
    }
  }
  database.reset();

  for (int opening = 0; opening < 2; ++opening) {
    open(kMiB, 16 * kMiB);
    const TimedListing found = cache->find(alice, "large/");
    ASSERT_TRUE(found.listing && found.listing->file());
    EXPECT_EQ(found.time, WallTime()) << "it may lack escaped names, so it serves only in an outage";
    EXPECT_EQ(must(found.listing->read_all()).fingerprint(), page.fingerprint());
  }
  cache.reset();
  database = must(Database::open({.path = scratch.path() + "/listings.db", .large_values = true}));
  database->for_each("P", [](const std::string&, const std::string&) {
    ADD_FAILURE() << "a piece is left";
    return false;
  });
}

}  // namespace
}  // namespace feedline
