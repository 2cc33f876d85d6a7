// The part of Linux's EROFS format that an index uses. Linux 5.16 and later read it.
#pragma once

#include <sys/stat.h>

#include <array>
#include <cstdint>
#include <string_view>

namespace feedline::erofs {

inline constexpr std::uint32_t kMagic = 0xE0F5E1E2;
inline constexpr std::uint64_t kSuperblockOffset = 1024;
inline constexpr std::uint8_t kBlockBits = 12;
inline constexpr std::uint64_t kBlockBytes = std::uint64_t{1} << kBlockBits;

/// An inode's number is its offset in these units.
inline constexpr std::uint64_t kSlotBytes = 32;

/// The two features in use: chunk-based files, and chunks on extra devices.
inline constexpr std::uint32_t kFeatures = 0x4 | 0x8;

struct Superblock {
  std::uint32_t magic = kMagic;
  std::array<std::uint32_t, 2> optional_features{};
  std::uint8_t block_bits = kBlockBits;
  std::uint8_t extension_slots = 0;
  std::uint16_t root = 0;
  std::uint64_t inodes = 0;
  std::array<std::uint32_t, 3> time{};
  std::uint32_t blocks = 0;
  std::array<std::uint8_t, 40> addresses_and_labels{};
  std::uint32_t features = kFeatures;
  std::uint16_t compression = 0;
  std::uint16_t devices = 0;
  std::uint16_t first_device_slot = 0;
  std::array<std::uint8_t, 38> reserved{};
};

struct DeviceSlot {
  std::array<char, 64> tag{};
  std::uint32_t blocks = 0;
  std::array<std::uint8_t, 60> reserved{};
};

/// The table of devices follows the superblock.
inline constexpr std::uint64_t kDevicesOffset = kSuperblockOffset + sizeof(Superblock);

/// Where an inode's content lies. Each value has the lowest bit set, which selects the extended (64-byte)
/// form of an inode.
enum class DataLayout : std::uint16_t { flat_plain = 1, flat_inline = 5, chunk_based = 9 };

struct DiskInode {
  DataLayout layout = DataLayout::flat_plain;
  std::uint16_t attribute_words = 0;
  std::uint16_t mode = 0;
  std::uint16_t unused = 0;
  std::uint64_t size = 0;
  std::uint32_t layout_value = 0;  ///< The first block, the chunk format, or a device number.
  std::uint32_t serial = 0;
  std::uint32_t owner = 0;
  std::uint32_t group = 0;
  std::int64_t seconds = 0;
  std::uint32_t nanoseconds = 0;
  std::uint32_t links = 0;
  std::array<std::uint64_t, 2> reserved{};
};

/// A chunk has 256 blocks, and each chunk index names a device.
inline constexpr std::uint32_t kChunkFormat = 0x20 | 8;

struct ChunkIndex {
  std::uint16_t unused = 0;
  std::uint16_t device = 0;  ///< Counted from 1.
  std::uint32_t block = 0;
};

/// Extended attributes follow their inode: first this many zero bytes, and then each attribute's header, name
/// and value.
inline constexpr std::uint64_t kAttributesHeaderBytes = 12;
inline constexpr std::uint64_t kWordBytes = 4;

struct AttributeHeader {
  std::uint8_t name_bytes = 0;
  std::uint8_t prefix = 0;
  std::uint16_t value_bytes = 0;
};

/// Indexed by `AttributeHeader::prefix`. Feedline never writes the numbers whose entries are empty.
inline constexpr std::array<std::string_view, 7> kAttributePrefixes{
    "", "user.", "system.posix_acl_access", "system.posix_acl_default", "trusted.", "", "security."};

/// Each block of a folder holds an array of these entries, and then their names. Entries are sorted by the
/// bytes of their names.
struct [[gnu::packed]] Dirent {
  std::uint64_t inode = 0;
  std::uint16_t name_offset = 0;
  std::uint8_t type = 0;
  std::uint8_t reserved = 0;
};

inline constexpr std::array<mode_t, 8> kFileTypes{0,       S_IFREG, S_IFDIR,  S_IFCHR,
                                                  S_IFBLK, S_IFIFO, S_IFSOCK, S_IFLNK};

static_assert(sizeof(Superblock) == 128 && sizeof(DeviceSlot) == 128 && sizeof(DiskInode) == 64 &&
              sizeof(ChunkIndex) == 8 && sizeof(Dirent) == 12);

}  // namespace feedline::erofs
