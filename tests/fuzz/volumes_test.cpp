#include "frontends/snapshotter/snapshot_record.h"
#include "fuzz/fuzz.h"
#include "images/registry_client.h"
#include "images/tar_reader.h"
#include "support/volume_indexes.h"

namespace feedline::volume {
namespace {

/// The readers are also given what the check refuses, as a file may change after it. Returns whether
/// the check accepts it.
bool use_index(const std::string& bytes) {
  const auto opened = VolumeIndex::open(file_with(bytes));
  if (!opened) {
    return false;
  }
  const VolumeIndex& index = **opened;
  const bool is_sound = check_index(index).has_value();
  std::vector<Nid> ids{index.root()};
  for (std::size_t next = 0; next < std::min<std::size_t>(ids.size(), 64); ++next) {
    const Result<VolumeIndex::InodeView> read = index.read_inode(ids[next]);
    const VolumeIndex::InodeView node = read.value_or({});
    const auto visit = [&](const VolumeIndex::FolderEntry& entry) {
      const auto found = index.find(node, entry.name);
      EXPECT_TRUE(!is_sound || must(found).value().id == entry.id);
      ids.push_back(entry.id);
      return true;
    };
    EXPECT_TRUE((read && (!node.is_folder() || index.list(node, 0, visit))) || !is_sound);
    EXPECT_TRUE(decode_attributes(node.attributes) || !is_sound);
    for (std::uint64_t chunk = 0; chunk < node.piece_count(); ++chunk) {
      const Result<std::uint32_t> number = index.piece_of(node, chunk);
      const bool is_in_pack = number && index.pieces()[*number].end() <=
                                            index.pack_of(*number).offset() + index.pack_of(*number).bytes();
      EXPECT_TRUE(is_in_pack || !is_sound);
    }
  }
  return is_sound;
}

/// Bytes are changed in place, and only those that mean something. Otherwise nearly all would stop at the
/// trailer, or fall on padding.
void fuzz_in_place(const std::string& valid, const FuzzTarget& target) {
  std::vector<std::size_t> places;
  std::string dense;
  for (std::size_t at = 0; at < valid.size(); ++at) {
    if (std::string_view(valid).substr(at / 64 * 64, 64).find_first_not_of('\0') != std::string::npos) {
      places.push_back(at);
      dense += valid[at];
    }
  }
  fuzz(dense, [&](const std::string& changed) {
    std::string bytes = valid;
    unsigned room = 8;
    for (std::size_t at = 0; at < std::min(changed.size(), places.size()) && room > 0; ++at) {
      room -= std::exchange(bytes[places[at]], changed[at]) != changed[at] ? 1 : 0;
    }
    return target(bytes);
  });
}

std::string tar_member(const std::string& name, char type, const std::string& target,
                       const std::string& data) {
  std::string head(512, '\0');
  const auto put = [&](std::size_t at, const std::string& text) { head.replace(at, text.size(), text); };
  put(0, name);
  put(100, "0000644 0000001 0000002 ");
  put(124, format_text("{:011o} 00000000001         {}{}", data.size(), type, target));
  put(257, std::string("ustar") + '\0' + "00");
  return head + data + std::string((512 - (data.size() % 512)) % 512, '\0');
}

/// Gives each header its checksum, so that a changed one is still read.
std::string with_checksums(std::string tar) {
  for (std::size_t at = 0; at + 512 <= tar.size(); at += 512) {
    if (tar.substr(at + 257, 5) == "ustar") {
      tar.replace(at + 148, 8, 8, ' ');
      const unsigned sum = std::ranges::fold_left(tar.substr(at, 512), 0U, [](unsigned all, char byte) {
        return all + static_cast<unsigned char>(byte);
      });
      tar.replace(at + 148, 6, format_text("{:06o}", sum));
    }
  }
  return tar;
}

/// Null if it is refused. Whatever is not has to make a sound index.
std::shared_ptr<const VolumeIndex> index_of_tar(const std::string& bytes,
                                                const image::LayerTree::LowerLayers& lower) {
  image::LayerTree tree(lower);
  const Fd file = file_with(with_checksums(bytes));
  const auto read = [&] -> Result<> {
    const auto tar = FL_TRY(image::TarReader::open(file, kMiB));
    while (std::optional<image::TarEntry> member = FL_TRY(tar->next())) {
      FL_TRY(tree.add(*std::move(member)));
    }
    return {};
  };
  return read() ? index_from([&](IndexWriter& writer) { must(tree.write(writer)); }) : nullptr;
}

std::string sample_tar() {
  return tar_member("a/", '5', "", "") + tar_member("pax", 'x', "", "26 SCHILY.xattr.user.a=bc\n") +
         tar_member("a/file", '0', "", "bytes") + tar_member("link", '2', "../a", "") +
         tar_member("link/same", '1', "a/file", "") + tar_member("b/.wh.c", '0', "", "") +
         tar_member("link/.wh..wh..opq", '0', "", "") + tar_member("dev", '3', "", "");
}

TEST(Fuzz, VolumeIndex) {
  fuzz_in_place(golden_index(), use_index);
  fuzz_in_place(std::string(index_of_tar(sample_tar(), {})->bytes()), use_index);
  fuzz(golden_index(), use_index, 10);
}

TEST(Fuzz, Layer) {
  const image::LayerTree::LowerLayers lower{index_of_tar(sample_tar(), {})};
  ASSERT_NE(lower.front(), nullptr);
  fuzz_in_place(sample_tar(),
                [&](const std::string& bytes) { return index_of_tar(bytes, lower) != nullptr; });
}

TEST(Fuzz, ImageReferencesAndVersionRecords) {
  fuzz("host:5000/a/b:tag@sha256:" + std::string(64, 'a'), [](const std::string& text) {
    const Result<image::ImageReference> reference = image::parse_reference(text);
    if (reference) {
      EXPECT_EQ(must(image::parse_reference(reference->text())).text(), reference->text());
    }
    return reference.has_value();
  });
  fuzz(R"(Bearer realm="a\"b",service=c)", [](const std::string& text) {
    const std::map<std::string, std::string> parts = image::parse_challenge(text);
    EXPECT_TRUE(parts.contains(""));
    return parts.contains("realm") && parts.contains("service");
  });
  fuzz(R"(labels."a.b"==c,parent!="")", [](const std::string& text) {
    return snapshotter::matches({.parent = "p", .labels = {{"a.b", "c"}}}, text).value_or(false);
  });
  fuzz(encode_version({.build = 1, .index_digest = "ab", .index_bytes = 5000}), [](const std::string& text) {
    const Result<VersionRecord> version = decode_version(text);
    EXPECT_TRUE(!version || version->build != 0);
    return version.has_value();
  });
}

}  // namespace
}  // namespace feedline::volume
