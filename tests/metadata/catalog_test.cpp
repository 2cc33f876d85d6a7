#include "metadata/catalog.h"

#include "support/fake_clock.h"
#include "support/memory_bucket.h"
#include "support/scratch.h"

namespace feedline {
namespace {

/// Peers that have no listings, and that hold up each request until the gate is opened.
class GatedListingPeers : public ListingPeers {
 public:
  Response get_listing(const SourceIdentity&, const std::string&, const Request&,
                       const Cancel& cancel) override {
    ++requests;
    gate.wait(cancel);
    return {};
  }
  void put_listings(const SourceIdentity&, const Listings&, const Cancel&) override {}

  std::atomic<int> requests = 0;
  Promise<bool> gate;
};

class CatalogTest : public testing::Test {
 protected:
  static constexpr Duration kTtl = 1min;

  CatalogTest() { bucket.put("train/first", ""); }
  ~CatalogTest() override { scheduler.stop(); }

  void open(ListingPeers* listing_peers = nullptr) {
    catalog.emplace(Catalog::Options{.identity = {.origin = "s3://data", .principal = "alice"},
                                     .ttl = kTtl,
                                     .peers = listing_peers,
                                     .clock = &clock},
                    source, scheduler, *cache);
  }

  std::size_t count_files() { return must(catalog->list("train/", never_cancel)).listing->size(); }

  const Scratch scratch;
  FakeClock clock;
  MemoryBucket bucket;
  RetryingSource source{bucket.source(), {}};
  GatedListingPeers peers;
  Scheduler scheduler{[] { return 8U; }};
  const std::unique_ptr<ListingCache> cache = must(ListingCache::open(
      {.path = scratch.path() + "/listings.db", .memory_bytes = kMiB, .disk_bytes = kMiB, .clock = &clock}));
  std::optional<Catalog> catalog;
};

TEST_F(CatalogTest, ServesAListingUntilItsTtlHasPassed) {
  open();
  EXPECT_EQ(count_files(), 1U);
  bucket.put("train/second", "");
  clock.advance(kTtl - 10s);
  EXPECT_EQ(count_files(), 1U);
  EXPECT_EQ(catalog->valid_for(catalog->last_listing("train/").time), 10s);
  clock.advance(11s);
  EXPECT_EQ(count_files(), 2U);
}

TEST_F(CatalogTest, ListsAgainWithinTheTtlOnceTheFolderHasExpired) {
  open();
  EXPECT_EQ(count_files(), 1U);
  bucket.put("train/second", "");
  cache->expire("s3://data", "train/", ListingCache::Scope::folder);
  clock.advance(1s);
  EXPECT_EQ(count_files(), 2U);
}

TEST_F(CatalogTest, CallersShareOneRefreshThatOutlivesThoseWhoCancel) {
  open(&peers);
  for (int caller = 0; caller < 3; ++caller) {
    EXPECT_EQ(kind_of(catalog->list("train/", [] { return true; })), ErrorKind::cancelled);
  }
  // The catalog first asks whether to cancel once the caller has joined the refresh.
  const Cancel open_gate = [&, is_open = false] mutable {
    if (!std::exchange(is_open, true)) {
      peers.gate.set_value(true);
    }
    return false;
  };
  EXPECT_EQ(must(catalog->list("train/", open_gate)).listing->size(), 1U);
  EXPECT_EQ(peers.requests, 1);
}

TEST_F(CatalogTest, ARefreshThatTheSchedulerRefusesFailsAndDoesNotBlockTheNext) {
  open();
  scheduler.stop();
  EXPECT_EQ(kind_of(catalog->list("train/", never_cancel)), ErrorKind::unavailable);
  EXPECT_EQ(kind_of(catalog->list("train/", never_cancel)), ErrorKind::unavailable);
}

}  // namespace
}  // namespace feedline
