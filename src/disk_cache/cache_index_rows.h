// The keys of the index's rows, private to CacheIndex. docs/disk-formats.md has the layout.
#pragma once

#include <bit>

#include "base/clock.h"
#include "base/packing.h"
#include "disk_cache/cache_index.h"

namespace feedline {

// The first byte of a row's key says what the row is.
inline constexpr char kRecordRow = 'R';    // An object's CacheRecord.
inline constexpr char kChunkRow = 'C';     // The checksums of one chunk of a large object.
inline constexpr char kFileRow = 'F';      // The FileUsage of a data file.
inline constexpr char kUnitRow = 'G';      // The UnitSum of an eviction unit.
inline constexpr char kPinRow = 'P';       // How many bytes are pinned until one time.
inline constexpr char kTotalsRow = 'T';    // The sums over all file rows and all unit rows.
inline constexpr char kVerifiedRow = 'V';  // The state in which a large object's file was intact.

struct UnitSum {
  std::uint64_t bytes;
  std::int64_t last_growth_time;
};

inline std::string file_row(FileId file) {
  return kFileRow + pack(file);  // Little-endian, so that the files of a subfolder are adjacent.
}

inline FileId file_of_row(const std::string& row) {
  return unpack_whole<FileId>(row.substr(1)).value_or(0);
}

/// A row of format 1 has only the number of records.
inline FileUsage decode_file_usage(std::string_view bytes) {
  const std::uint64_t records = unpack<std::uint64_t>(bytes).value_or(0);
  return {.records = records, .disk_bytes = unpack<std::uint64_t>(bytes).value_or(0)};
}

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
