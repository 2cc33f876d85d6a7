#include "metadata/folder_lister.h"

#include <set>

#include "metadata/name_prober.h"
#include "support/memory_bucket.h"
#include "support/scratch.h"

namespace feedline {
namespace {

std::multiset<std::string> names_in(const ListingPage& listing) {
  std::multiset<std::string> names;
  for (std::size_t index = 0; index < listing.size(); ++index) {
    names.emplace(listing.name_at(index));
  }
  return names;
}

ListingPage list_whole(MemoryBucket& bucket, const std::string& prefix) {
  return must(must(list_folder(*bucket.source(), prefix, {}, never_cancel)).value().read_all());
}

TEST(FolderLister, AFolderThatIsSplitHasEachNameOnce) {
  MemoryBucket bucket;
  std::multiset<std::string> names;
  for (unsigned number = 0; number < 14'000; ++number) {
    // Some names fall just on a point of splitting, and some are folders.
    const std::string name =
        number % 1000 == 999 ? format_text("img_{:03}", number / 1000) : format_text("img_{:06}", number);
    bucket.put("set/" + *names.insert(name) + (number % 3 == 0 ? "/file" : ""), "");
  }
  bucket.put("set/" + *names.insert("\u00fc"), "");
  EXPECT_EQ(names_in(list_whole(bucket, "set/")), names);
  EXPECT_GT(bucket.requests(), 15U);
  EXPECT_LT(bucket.requests(), 100U);
}

TEST(FolderLister, SiblingsThatAPageCutsOffAreLeftOut) {
  MemoryBucket bucket;
  for (unsigned number = 0; number < 1500; ++number) {
    bucket.put(format_text("{}/inner/{}", number / 300, number), "");
  }
  const auto listings = must(list_siblings(*bucket.source(), "1/", never_cancel));
  EXPECT_EQ(listings.size(), 6U);
  EXPECT_EQ(listings.at("3/inner/").size(), 300U);
  EXPECT_EQ(names_in(listings.at("1/")), std::multiset<std::string>{"inner"});
  EXPECT_FALSE(listings.contains("4/"));
}

TEST(FolderLister, AProbeAgreesWithTheListing) {
  MemoryBucket bucket;
  for (const char* key : {"file", "both", "both/inner", "link.rclonelink", "twin", "twin.rclonelink"}) {
    bucket.put(key, "target");
  }
  const ListingPage listing = list_whole(bucket, "");
  EXPECT_EQ(listing.find("both").transform([](const ListingEntry& entry) { return entry.kind; }),
            EntryKind::folder);
  for (const char* name : {"file", "both", "link", "link.rclonelink", "twin", "missing"}) {
    const auto summary = [](const ListingEntry& entry) { return std::pair(entry.kind, entry.version); };
    EXPECT_EQ(must(probe_entry(*bucket.source(), "", name, never_cancel)).transform(summary),
              listing.find(name).transform(summary))
        << name;
  }
}

}  // namespace
}  // namespace feedline
