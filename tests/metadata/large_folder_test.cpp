// How a catalog treats folders of many pages: when it probes, when it lists, and what damage costs.
#include <filesystem>
#include <fstream>
#include <set>

#include "metadata/folder_attributes.h"
#include "metadata/tree_walker.h"
#include "support/fake_clock.h"
#include "support/memory_bucket.h"
#include "support/scratch.h"

namespace feedline {
namespace {

/// Counts the requests that go to another source, and can hold them up or fail them.
class WatchedSource final : public Source {
 public:
  explicit WatchedSource(std::unique_ptr<Source> inner) : inner_(std::move(inner)) {}

  Result<ListPage> list(const ListRequest& request, const Cancel& cancel) override {
    ++(request.limit == kPageSize ? pages : short_lists);
    FL_TRY(before_list(request, cancel));
    return inner_->list(request, cancel);
  }
  Result<ObjectInfo> stat(const std::string& key, const Cancel& cancel) override {
    return inner_->stat(key, cancel);
  }
  Result<> read(const ReadRequest& request, const ByteSink& sink, const Cancel& cancel) override {
    return inner_->read(request, sink, cancel);
  }
  [[nodiscard]] bool lists_in_bulk() const override { return true; }

  std::atomic<unsigned> pages = 0;
  std::atomic<unsigned> short_lists = 0;
  std::function<Result<>(const ListRequest&, const Cancel&)> before_list = [](auto&, auto&) {
    return Result<>();
  };

 private:
  const std::unique_ptr<Source> inner_;
};

class MovingCommit final : public CommitSelector {
 public:
  Result<> update(const Cancel&) override { return {}; }
  std::string commit() override { return std::to_string(number); }
  Duration valid_for() override { return kForever; }

  std::atomic<int> number = 1;
};

class LargeFolderTest : public testing::Test {
 protected:
  static constexpr Duration kTtl = 1min;

  LargeFolderTest() { restart(); }
  ~LargeFolderTest() override { scheduler->stop(); }

  void restart(CommitSelector* commits = nullptr) {
    if (scheduler) {
      scheduler->stop();
    }
    catalog.reset();
    cache.reset();
    scheduler = std::make_unique<Scheduler>([] { return 256U; });
    cache = must(ListingCache::open({.path = scratch.path() + "/catalog.db",
                                     .memory_bytes = 128 * kMiB,
                                     .disk_bytes = 64 * kMiB,
                                     .clock = &clock}));
    catalog.emplace(Catalog::Options{.identity = identity, .ttl = kTtl, .commits = commits, .clock = &clock},
                    source, *scheduler, *cache);
  }

  static std::string name_of(unsigned number) { return format_text("{:05}.jpg", number); }

  void fill(unsigned files, const std::string& prefix = "set/") {
    for (unsigned number = 0; number < files; ++number) {
      bucket.put(prefix + name_of(number), "");
    }
  }

  std::optional<ListingEntry> look_up(const std::string& name, const std::string& prefix = "set/") {
    clock.advance(1ms);
    return must(catalog->look_up(prefix, name, never_cancel)).entry;
  }

  void look_up_files(unsigned count) {
    for (unsigned number = 0; number < count; ++number) {
      ASSERT_TRUE(look_up(name_of(number)));
    }
  }

  void damage_pages() {
    for (const auto& file : std::filesystem::directory_iterator(scratch.path() + "/catalog.pages")) {
      std::fstream(file.path()).seekp(static_cast<std::streamoff>(file.file_size() / 2)) << "damage";
    }
  }

  const SourceIdentity identity{.origin = "s3://data", .principal = "alice"};
  const Scratch scratch;
  FakeClock clock;
  MemoryBucket bucket;
  WatchedSource* const watched = new WatchedSource(bucket.source());
  RetryingSource source{std::unique_ptr<Source>(watched), {.timeout = 1ms}};
  std::unique_ptr<Scheduler> scheduler;
  MovingCommit branch;
  std::unique_ptr<ListingCache> cache;
  std::optional<Catalog> catalog;
};

TEST_F(LargeFolderTest, AFolderOfTwoPagesIsListedForOneLookup) {
  fill(1300);
  look_up_files(100);
  EXPECT_EQ(bucket.requests(), 2U);
}

TEST_F(LargeFolderTest, AFewNamesAreProbedOnceInEachTtl) {
  fill(2500);
  for (unsigned round = 1; round <= 3; ++round) {
    look_up_files(4);
    look_up_files(4);
    EXPECT_EQ(watched->short_lists, 4 * round);
    clock.advance(kTtl + 1s);
  }
  EXPECT_EQ(watched->pages, 2U);
}

TEST_F(LargeFolderTest, AProbeShowsWhatTheListingShows) {
  fill(2500);
  for (const char* key : {"both", "both/inner", "both.txt", "link.rclonelink", "twin", "twin.rclonelink",
                          "empty/", "0/inner", "script"}) {
    bucket.put(format_text("set/{}", key), std::string_view(key).ends_with('/') ? "" : "target");
  }
  const std::string version = must(bucket.source()->stat("set/script", never_cancel)).version;
  bucket.put("set/.feedline-attributes",
             format_attributes({{"script", {.version = version, .mode = kModeGiven | 0700}}}));
  const std::array names{"both", "link", "link.rclonelink", "twin", "empty", "missing",
                         "0",    "00",   "script",          "bot"};
  const auto describe_all = [&] {
    std::vector<std::string> descriptions;
    for (const char* name : names) {
      const ListingEntry entry = look_up(name).value_or(ListingEntry());
      descriptions.push_back(format_text("{} {} {} {} {:o}", entry.name, std::to_underlying(entry.kind),
                                         entry.version, entry.size, entry.mode));
    }
    return descriptions;
  };
  const std::vector<std::string> probed = describe_all();
  EXPECT_EQ(watched->pages, 2U);
  must(catalog->list("set/", never_cancel));
  EXPECT_EQ(describe_all(), probed);
  EXPECT_EQ(look_up("script").value_or(ListingEntry()).mode, kModeGiven | 0700);
}

TEST_F(LargeFolderTest, AProbeEndsAtItsTtlAtARefreshAndAtAWrite) {
  fill(2500);
  const std::array<std::function<void()>, 3> causes{
      [&] { clock.advance(kTtl); }, [&] { cache->expire(identity.origin, "", ListingCache::Scope::tree); },
      [&] { catalog->record_write("set/"); }};
  for (std::size_t index = 0; index < causes.size(); ++index) {
    const std::string name = format_text("new-{}", index);
    EXPECT_FALSE(look_up(name));
    bucket.put("set/" + name, "");
    EXPECT_FALSE(look_up(name));
    causes[index]();
    EXPECT_TRUE(look_up(name)) << index;
  }
}

TEST_F(LargeFolderTest, AProbedNameServesInAnOutageAfterARestartButNotOnceDenied) {
  fill(2500);
  look_up_files(1);
  restart();
  clock.advance(2 * kTtl);
  std::atomic<ErrorKind> error = ErrorKind::unavailable;
  watched->before_list = [&](auto&, auto&) -> Result<> { return fail(error.load(), "no"); };
  look_up_files(1);
  error = ErrorKind::denied;
  EXPECT_EQ(kind_of(catalog->look_up("set/", name_of(0), never_cancel)), ErrorKind::denied);
  EXPECT_FALSE(cache->find_probe(identity, "set/", name_of(0)).listing);
}

TEST_F(LargeFolderTest, ManyNamesEarnAListing) {
  fill(2500);
  look_up_files(200);
  EXPECT_LT(watched->short_lists, ListingPolicy::kManyLookups);
  EXPECT_EQ(catalog->last_listing("set/").listing->size(), 2500U);
}

TEST(ListingPolicy, AListingThatWasBarelyUsedIsNotMadeAgainUntilLookupsWouldRepayIt) {
  FakeClock clock;
  ListingPolicy policy(1min, clock);
  const auto huge = std::make_shared<const Listing>(Listing::Totals{.entries = 300'000}, nullptr,
                                                    std::vector<Listing::PageLocation>(), ListingPage());
  const auto misses_until_listed = [&] {
    clock.advance(2min);
    unsigned misses = 1;
    for (policy.record_miss("set/"); policy.entry_limit("set/", huge.get()) == 0;
         policy.record_miss("set/")) {
      ++misses;
    }
    return misses;
  };
  const auto count_renewals = [&](int hits) {
    int renewals = 0;
    while (hits-- > 0) {
      renewals += policy.record_hit("set/", {.listing = huge, .time = clock.wall_now()}) ? 1 : 0;
    }
    return renewals;
  };
  EXPECT_EQ(misses_until_listed(), ListingPolicy::kManyLookups);
  EXPECT_EQ(count_renewals(20), 0);
  EXPECT_EQ(misses_until_listed(), 150U);
  EXPECT_EQ(count_renewals(1000), 1);
  EXPECT_EQ(misses_until_listed(), ListingPolicy::kManyLookups);
}

TEST_F(LargeFolderTest, AJobThatProbesManyFoldersListsTheNextOnesAtOnce) {
  fill(2100, "first/");
  fill(2100, "second/");
  fill(2100, "third/");
  for (unsigned number = 0; number < ListingPolicy::kManyLookups; ++number) {
    look_up(name_of(number), number % 2 == 0 ? "first/" : "second/");
  }
  look_up(name_of(0), "third/");
  EXPECT_EQ(watched->short_lists, ListingPolicy::kManyLookups);
  EXPECT_TRUE(catalog->last_listing("third/").listing);
}

TEST_F(LargeFolderTest, ShardsAreFoundWithoutListingTheirFolder) {
  fill(2500);
  bucket.put("set/model-1-of-2.pt", "");
  bucket.put("set/model-2-of-2.pt", "");
  EXPECT_EQ(must(catalog->files_starting_with("set/", "model-", never_cancel)).size(), 2U);
  EXPECT_EQ(bucket.requests(), 1U);
}

TEST_F(LargeFolderTest, ADamagedPageIsListedAgainAndEachNameIsVisitedOnce) {
  fill(1900);
  must(catalog->list("set/", never_cancel));
  restart();
  damage_pages();
  std::multiset<std::string> names;
  const auto add = [&](const ListingEntry& entry, std::uint64_t) {
    names.insert(entry.name);
    return true;
  };
  must(catalog->for_each("set/", catalog->last_listing("set/"), 0, add, never_cancel));
  EXPECT_EQ(names.size(), 1900U);
  EXPECT_EQ(std::set(names.begin(), names.end()).size(), 1900U);
  EXPECT_EQ(watched->pages, 4U);

  // A disk that damages what was just written gets no more pages.
  damage_pages();
  look_up_files(1900);
  EXPECT_EQ(watched->pages, 6U);
  EXPECT_FALSE(catalog->last_listing("set/").listing->file());
}

TEST_F(LargeFolderTest, SiblingsAreNotCachedIfTheBranchMovesWhileTheyAreListed) {
  fill(1, "a/");
  restart(&branch);
  watched->before_list = [&](auto&, auto&) {
    branch.number = 2;
    return Result<>();
  };
  catalog->prefetch_sibling_listings("a/");
  branch.number = 1;
  EXPECT_FALSE(catalog->last_listing("a/").listing);
}

TEST_F(LargeFolderTest, AWalkOfAWholeTreeListsItsFoldersSideBySide) {
  constexpr unsigned kFolders = 40;
  for (unsigned folder = 0; folder < kFolders; ++folder) {
    fill(1, format_text("{}/", folder));
  }
  // No folder's listing gets its response before all have been requested.
  watched->before_list = [&](const ListRequest& request, const Cancel&) {
    const Cancel timeout = cancel_after(10s);
    while (!request.prefix.empty() && watched->pages < 1 + kFolders) {
      if (!sleep_for(1ms, timeout)) {
        return Result<>(fail(ErrorKind::failed, "too few folders are listed at once"));
      }
    }
    return Result<>();
  };
  TreeWalker walker(*catalog, *scheduler);
  unsigned files = 0;
  const auto count = [&](const std::string&, const ListingEntry&) {
    ++files;
    return Result<>();
  };
  const auto give_up = [](Error error) { return Result<>(std::unexpect, std::move(error)); };
  EXPECT_TRUE(walker.walk("", count, give_up, never_cancel));
  scheduler->stop();
  EXPECT_EQ(files, kFolders);
}

}  // namespace
}  // namespace feedline
