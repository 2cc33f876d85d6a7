#include "metadata/listing_sorter.h"

#include <filesystem>
#include <random>

#include "support/faulty_disk.h"
#include "support/scratch.h"

namespace feedline {
namespace {

class ListingSorterTest : public testing::Test {
 protected:
  /// Sorts one folder's keys in short runs, and compares the result with that of sorting them in memory.
  Listing sort_and_compare(const std::function<void(int added)>& after_each = [](int) {}) {
    ListingSorter sorter("set/", files.get(), 500);
    ListingPage::Builder whole;
    std::mt19937 random(1);  // NOLINT(*-random-generator-seed)
    for (int added = 0; added < 6000; ++added) {
      // Names repeat, clash across kinds, need escapes, or become too long once they are escaped.
      const auto number = static_cast<unsigned>(random() % 4000);
      const std::string name = std::array<std::string, 4>{"feedline~name~", std::string(245, 'x'), "",
                                                          ""}[std::min(number % 50, 3U)] +
                               std::to_string(number);
      const unsigned kind = random() % 8;
      for (ListingPage::Builder* builder : {&sorter.builder(), &whole}) {
        if (kind == 0) {
          builder->add_folder(name);
        } else {
          builder->add_object(kind == 1 ? name + ".rclonelink" : name, {.version = "v1", .size = number + 1});
        }
        builder->add_object("", {});
      }
      must(sorter.end_run_if_full());
      after_each(added);
    }
    const auto amend = [](ListingEntry& entry) {
      entry.mode = static_cast<std::uint16_t>(entry.name.size());
    };
    const ListingPage expected = std::move(whole).finish("set/", amend);
    Listing listing = must(sorter.finish(amend));
    EXPECT_EQ(must(listing.read_all()).fingerprint(), expected.fingerprint());
    EXPECT_EQ(std::pair(listing.size(), listing.folders()), std::pair(expected.size(), expected.folders()));
    for (std::size_t index = 0; index + 1 < expected.size(); index += 23) {
      EXPECT_TRUE(must(listing.find(expected.name_at(index))));
      Listing::Cursor cursor(listing, expected.position_at(index));
      EXPECT_TRUE(must(cursor.advance()) && cursor.name() == expected.name_at(index + 1));
    }
    EXPECT_FALSE(must(listing.find("missing")));
    return listing;
  }

  const Scratch scratch;
  FaultyDisk disk;
  const std::shared_ptr<ListingFiles> files =
      std::make_shared<ListingFiles>(ListingFiles::Options{.folder = scratch.path(),
                                                           .max_file_bytes = kGiB,
                                                           .make_room = [](auto) { return true; },
                                                           .disk = &disk});
};

TEST_F(ListingSorterTest, SortsOnDiskAsInMemoryAndLeavesOneFile) {
  {
    const Listing listing = sort_and_compare();
    EXPECT_LT(listing.memory_bytes(), listing.size());
    EXPECT_EQ(std::ranges::distance(std::filesystem::directory_iterator(scratch.path())), 1);
  }
  EXPECT_TRUE(std::filesystem::is_empty(scratch.path()));
  EXPECT_EQ(files->disk_bytes(), 0U);
}

TEST_F(ListingSorterTest, GoesOnInMemoryWhenTheDiskFails) {
  for (const int failing_from : {2000, 5999}) {
    disk.set_writes(FaultyDisk::Writes::succeed);
    const Listing listing = sort_and_compare([&](int added) {
      if (added == failing_from) {
        disk.set_writes(FaultyDisk::Writes::fail_halfway);
      }
    });
    EXPECT_FALSE(listing.file());
  }
}

}  // namespace
}  // namespace feedline
