#include "volumes/volumes.h"

#include <fcntl.h>

#include "support/memory_bucket.h"
#include "support/process_io.h"
#include "support/volume_indexes.h"
#include "volumes/volume_reader.h"

namespace feedline::volume {
namespace {

void copy_node(const VolumeIndex& index, const VolumeIndex::InodeView& node, IndexWriter& writer) {
  if (!node.is_folder()) {
    const std::span chunks(reinterpret_cast<const erofs::ChunkIndex*>(node.chunks.data()),
                           node.piece_count());
    const Nid id = must(chunks.empty() ? writer.add(node.inode(), node.attributes, node.content)
                                       : writer.add(node.inode(), node.attributes, chunks));
    must(writer.add_stamp(id, index.stamp_of(node.id)));
    return;
  }
  std::vector<IndexWriter::Child> children;
  must(index.list(node, 0, [&](const VolumeIndex::FolderEntry& entry) {
    if (entry.name != "." && entry.name != "..") {
      children.push_back({.name = std::string(entry.name), .type = entry.type});
    }
    return true;
  }));
  must(writer.enter_folder(node.inode(), node.attributes, children));
  for (const IndexWriter::Child& child : children) {
    copy_node(index, must(index.find(node, child.name)).value(), writer);
  }
  must(writer.leave_folder());
}

TEST(VolumeIndex, TheWriterStillMakesTheGoldenBytes) {
  const auto golden = must(VolumeIndex::open(file_with(golden_index())));
  const auto again = index_from([&](IndexWriter& writer) {
    copy_node(*golden, must(golden->read_inode(golden->root())), writer);
    for (const Pack& pack : golden->packs()) {
      must(writer.add_pack(golden->segments()[pack.segment], pack, golden->pieces_in(pack)));
    }
  });
  EXPECT_TRUE(again->bytes() == golden->bytes());
}

TEST(VolumeIndex, FindsEachNameOfAFolderOfAnySizeAndNoOther) {
  std::mt19937_64 random(1);  // NOLINT(*-random-generator-seed)
  for (const std::size_t count : {0, 1, 14, 15, 16, 30, 700}) {
    std::map<std::string, std::string> files;
    while (files.size() < count) {
      std::string name = noise(count < 100 ? 255 : 1 + (random() % 60), random());
      std::ranges::replace_if(
          name, [](char letter) { return letter == '/' || letter == '.' || letter == 0; }, '-');
      files[name] = noise(random() % (kInlineBytes + 1), random());
    }
    const auto index = index_from([&](IndexWriter& writer) {
      std::vector<IndexWriter::Child> children;
      children.reserve(count);
      for (const auto& [name, bytes] : files) {
        children.push_back({.name = name, .type = S_IFREG});
      }
      must(writer.enter_folder({.mode = S_IFDIR}, "", children));
      for (const auto& [name, bytes] : files) {
        must(writer.add({.mode = S_IFREG}, must(encode_attributes({{"user.pad", noise(random() % 5000)}})),
                        bytes));
      }
      must(writer.leave_folder());
    });
    const VolumeIndex::InodeView root = must(index->read_inode(index->root()));
    EXPECT_EQ(inodes_of(*index).size(), count + 1);
    for (const auto& [name, bytes] : files) {
      EXPECT_EQ(must(index->find(root, name)).value().content, bytes);
      EXPECT_FALSE(must(index->find(root, name + '.')));
    }
  }
}

/// A machine with a source, its local repository, and a bucket.
class VolumeHistory : public testing::Test {
 protected:
  void change_source(std::mt19937_64& random) {
    for (int count = 0; count < 4; ++count) {
      const std::string path = format_text("folder-{}/{}", random() % 3, random() % 4);
      constexpr std::array<std::uint64_t, 6> kSizes{0, 200, 300, 4096, 9000, kMiB + 1};
      std::filesystem::create_directories(std::filesystem::path(source_ + path).parent_path());
      if (random() % 4 == 0) {
        std::filesystem::remove(source_ + path);
        files_.erase(path);
      } else {
        files_[path] = noise(kSizes.at(random() % kSizes.size()), random() % 8);
        must(replace_file(source_ + path, files_[path], Durability::process_crash));
      }
    }
  }

  std::map<std::string, std::string> read_version(std::uint32_t number) {
    Meter meter;
    VolumeReader reader(
        must(volumes_.open(must(volumes_.locate(request(number), never_cancel)), never_cancel)), meter);
    std::map<std::string, std::string> files;
    for (const auto& [path, node] : inodes_of(reader.index())) {
      if (!node.is_folder()) {
        files[path].resize(node.size);
        EXPECT_EQ(must(reader.read(node, 0, files[path], never_cancel)), node.size);
      }
    }
    return files;
  }

  Result<std::shared_ptr<View>> view_of(const StorageLocation& location) {
    if (location.address.scheme == "s3") {
      return std::make_shared<View>(*cache_, OpenedSource{{"memory", "reader"}, bucket_.source()},
                                    View::Options{.path = location.address.path});
    }
    return std::make_shared<View>(
        *cache_,
        FL_TRY(open_source(location.address, {}, std::nullopt, cache_->source_state(), never_cancel)),
        View::Options{.path = location.address.path, .not_before = WallClock::now()});
  }

  static VolumeRequest request(std::uint32_t number) {
    return {.volume = {.name = "data", .number = number}};
  }

  // NOLINTBEGIN(readability-identifier-naming)
  MemoryBucket bucket_;
  const Scratch scratch_;
  const std::string source_ = scratch_.path() + "/source/";
  std::map<std::string, std::string> files_;
  const std::unique_ptr<Cache> cache_ =
      must(Cache::open({.folder = scratch_.path() + "/cache", .capacity = kGiB, .memory = 32 * kMiB}));
  Repositories repositories_{*cache_, 32 * kMiB,
                             [this](const StorageLocation& location) { return view_of(location); }};
  KnownAddresses known_addresses_{scratch_.path() + "/book"};
  TenantCopies tenant_copies_{scratch_.path() + "/tenant-copies", repositories_,
                              cache_->disk_cache().tenants()};
  Volumes volumes_{{.repositories = repositories_,
                    .known_addresses = known_addresses_,
                    .tenant_copies = tenant_copies_,
                    .open_source_view = [this](const StorageLocation& location,
                                               const Cancel&) { return view_of(location); },
                    .on_repository_changed = [](const std::string&, const std::optional<SourceAddress>&) {}}};
  // NOLINTEND(readability-identifier-naming)
};

TEST_F(VolumeHistory, NoVersionChangesWhateverIsUpdatedOrDeleted) {
  std::mt19937_64 random(2);  // NOLINT(*-random-generator-seed)
  JobProgress progress;
  change_source(random);
  must(volumes_.create(request(0), must(parse_address("file://" + source_)), random(), progress,
                       never_cancel));
  std::map<std::uint32_t, std::map<std::string, std::string>> versions{{1, files_}};
  for (int round = 0; round < 16; ++round) {
    change_source(random);
    versions.emplace(must(volumes_.update(request(0), std::nullopt, random(), progress, never_cancel))
                         .built.version.number,
                     files_);
    if (versions.size() > 3) {
      const auto deleted = std::next(versions.begin(), static_cast<int>(random() % versions.size()));
      must(volumes_.remove(request(deleted->first), never_cancel));
      versions.erase(deleted);
    }
    for (const auto& [number, files] : versions) {
      ASSERT_TRUE(read_version(number) == files) << "version " << number << " in round " << round;
    }
  }
  EXPECT_TRUE(must(volumes_.remove(request(0), never_cancel)).is_empty);
  EXPECT_LT(cache_->counters().volume_bytes, 64 * kKiB);
}

TEST_F(VolumeHistory, ManyReadersOfSmallRangesReadEachByteLessThanTwiceAndGetNoDamagedOne) {
  constexpr std::uint64_t kReaders = 24;
  constexpr std::uint64_t kRequestBytes = 128 * kKiB;
  std::filesystem::create_directories(source_);
  const std::string bytes = noise((kReaders * kPieceBytes) - 5);
  must(replace_file(source_ + "large", bytes, Durability::process_crash));
  JobProgress progress;
  must(volumes_.create(request(0), must(parse_address("file://" + source_)), 1, progress, never_cancel));
  const LocatedVolume located = must(volumes_.locate(request(0), never_cancel));
  Meter meter;
  VolumeReader reader(must(volumes_.open(located, never_cancel)), meter);
  const VolumeIndex& index = reader.index();
  const VolumeIndex::InodeView file = must(index.find(must(index.read_inode(index.root())), "large")).value();

  std::string out(kRequestBytes, '\0');
  const std::uint64_t before = bytes_read_by_process();
  for (std::uint64_t step = 0; step < kPieceBytes; step += kRequestBytes) {
    for (std::uint64_t offset = step; offset < bytes.size(); offset += kPieceBytes) {
      const std::uint64_t count = must(reader.read(file, offset, out, never_cancel));
      ASSERT_TRUE(out.substr(0, count) == bytes.substr(offset, kRequestBytes)) << offset;
    }
  }
  EXPECT_LT(bytes_read_by_process() - before, 2 * bytes.size());

  const std::uint64_t first_piece = index.pieces()[must(index.piece_of(file, 0))].offset();
  must(write_at(must(open_file(located.files.data.front(), O_WRONLY)), "damage", first_piece + 5000));
  EXPECT_FALSE(reader.read(file, 100, out, never_cancel));
}

/// The kernel may give two files that are changed within a few milliseconds the same ctime.
TEST_F(VolumeHistory, DamageRightAfterABuildOrADownloadIsNoticed) {
  std::filesystem::create_directories(source_);
  must(replace_file(source_ + "file", noise(9000, 1), Durability::process_crash));
  for (std::uint64_t round = 1; round <= 8; ++round) {
    VolumeRequest wanted{.volume = {.name = format_text("data-{}", round)}};
    if (round % 2 == 0) {
      wanted.store = must(parse_address("s3://bucket/repository"));
    }
    JobProgress progress;
    must(volumes_.create(wanted, must(parse_address("file://" + source_)), round, progress, never_cancel));
    must(volumes_.preload(wanted, progress, never_cancel));
    const LocatedVolume located = must(volumes_.locate(wanted, never_cancel));
    ASSERT_TRUE(located.is_here);
    must(write_at(must(open_file(located.files.data.front(), O_WRONLY)), "damage", 5000));
    EXPECT_FALSE(volumes_.locate(wanted, never_cancel).value_or({}).is_here) << "in round " << round;
  }
}

TEST_F(VolumeHistory, ACopyOfAVolumeInABucketIsMadeAndDroppedWithNoHoldLeft) {
  std::filesystem::create_directories(source_);
  files_["large"] = noise((2 * kMiB) + 1, 1);
  must(replace_file(source_ + "large", files_["large"], Durability::process_crash));
  VolumeRequest in_bucket = request(0);
  in_bucket.store = must(parse_address("s3://bucket/repository"));
  JobProgress progress;
  must(volumes_.create(in_bucket, must(parse_address("file://" + source_)), 1, progress, never_cancel));
  EXPECT_FALSE(must(volumes_.locate(request(0), never_cancel)).is_here);

  must(volumes_.preload(request(0), progress, never_cancel));
  {
    const LocatedVolume located = must(volumes_.locate(request(0), never_cancel));
    EXPECT_TRUE(located.is_here);
    const OpenVersion opened = must(volumes_.open(located, never_cancel));
    EXPECT_TRUE(must(opened.primary.holds(never_cancel)).empty());
    EXPECT_TRUE(must(opened.local.holds(never_cancel)).empty());
  }
  EXPECT_GT(cache_->counters().volume_bytes, 2 * kMiB);

  EXPECT_TRUE(must(volumes_.evict(request(0), never_cancel)).is_empty);
  EXPECT_LT(cache_->counters().volume_bytes, 64 * kKiB);
  EXPECT_TRUE(read_version(1) == files_);
  EXPECT_TRUE(must(volumes_.remove(request(0), never_cancel)).is_empty);
}

}  // namespace
}  // namespace feedline::volume
