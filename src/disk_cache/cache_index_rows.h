// The keys of the index's rows, private to CacheIndex. docs/disk-formats.md has the layout.
#pragma once

#include <bit>

#include "base/clock.h"
#include "base/packing.h"
#include "disk_cache/data_folder.h"

namespace feedline {

// The first byte of a row's key says what the row is.
inline constexpr char kRecordRow = 'R';  // An object's CacheRecord.
inline constexpr char kChunkRow = 'C';   // The checksums of one chunk of a large object.
inline constexpr char kFileRow = 'F';    // How many records refer to a data file.
inline constexpr char kUnitRow = 'G';    // The UnitSum of an eviction unit.
inline constexpr char kPinRow = 'P';     // How many bytes are pinned until one time.

struct UnitSum {
  std::uint64_t bytes;
  std::int64_t last_growth_time;
};

inline std::string chunk_row(FileId file, std::uint64_t chunk) {
  return kChunkRow + pack(file, std::byteswap(chunk));  // Big-endian, so that neighbours share a page.
}

inline std::uint64_t chunk_of_row(const std::string& row) {
  return std::byteswap(unpack_whole<std::uint64_t>(row.substr(1 + sizeof(FileId))).value_or(UINT64_MAX));
}

inline std::string pin_row(WallTime until) {
  return kPinRow + pack(until.time_since_epoch().count());
}

}  // namespace feedline
