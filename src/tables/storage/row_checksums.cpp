#include "tables/storage/row_checksums.h"

#include <arrow/array/data.h>
#include <arrow/type_traits.h>

#include <climits>

#include "base/packing.h"
#include "base/units.h"
#include "crypto/hash.h"

namespace feedline::table {
namespace {

/// A trade-off: reading one number hashes a whole segment, and the checksums add a 64th to the file.
constexpr std::size_t kSegmentBytes = 256;
using SegmentChecksum = std::uint32_t;

/// A randomly chosen row is not in the CPU cache. This much of it is prefetched explicitly, and the hardware
/// prefetcher then takes over.
constexpr std::size_t kPrefetchedBytes = 2048;
constexpr std::size_t kCacheLineBytes = 64;

SegmentChecksum checksum_of_segment(std::string_view segment) {
  return static_cast<SegmentChecksum>(hash64(segment));
}

void prefetch_into_cpu_cache(std::string_view bytes) {
  for (std::size_t at = 0; at < std::min(bytes.size(), kPrefetchedBytes); at += kCacheLineBytes) {
    __builtin_prefetch(&bytes[at]);
  }
}

}  // namespace

void RowChecksumBuilder::add(std::string_view bytes) {
  while (partial_segment_.size() + bytes.size() >= kSegmentBytes) {
    const std::string_view end = bytes.substr(0, kSegmentBytes - partial_segment_.size());
    checksums_ +=
        bytes_of(checksum_of_segment(partial_segment_.empty() ? end : partial_segment_.append(end)));
    partial_segment_.clear();
    bytes.remove_prefix(end.size());
  }
  partial_segment_ += bytes;
}

std::string RowChecksumBuilder::finish() {
  if (!partial_segment_.empty()) {
    checksums_ += bytes_of(checksum_of_segment(partial_segment_));
  }
  return std::move(checksums_);
}

bool RowChecksums::verify(const arrow::ArraySpan& array, std::int64_t first, std::int64_t count) const {
  const arrow::Type::type kind = array.type->id();
  if (count == 0 || kind == arrow::Type::NA) {
    return true;
  }
  first += array.offset;
  if (const std::uint8_t* validity = array.buffers[0].data;
      validity && !verify_items(validity, 1, first, count)) {
    return false;
  }
  switch (kind) {
    case arrow::Type::STRING:
    case arrow::Type::BINARY:
    case arrow::Type::LIST:
    case arrow::Type::MAP:
      return verify_variable_length<std::int32_t>(array, first, count);
    case arrow::Type::LARGE_STRING:
    case arrow::Type::LARGE_BINARY:
    case arrow::Type::LARGE_LIST:
      return verify_variable_length<std::int64_t>(array, first, count);
    case arrow::Type::FIXED_SIZE_LIST: {
      const std::int64_t size = dynamic_cast<const arrow::FixedSizeListType&>(*array.type).list_size();
      return verify(array.child_data[0], first * size, count * size);
    }
    case arrow::Type::STRUCT:
      return std::ranges::all_of(array.child_data,
                                 [&](const arrow::ArraySpan& field) { return verify(field, first, count); });
    default:
      return arrow::is_fixed_width(kind) &&
             verify_items(array.buffers[1].data, array.type->bit_width(), first, count);
  }
}

template <class Offset>
bool RowChecksums::verify_variable_length(const arrow::ArraySpan& array, std::int64_t first,
                                          std::int64_t count) const {
  if (!verify_items(array.buffers[1].data, sizeof(Offset) * CHAR_BIT, first, count + 1)) {
    return false;
  }
  const auto* offsets = array.GetValues<Offset>(1, first);
  const std::int64_t length = offsets[count] - offsets[0];
  return array.child_data.empty()
             ? length == 0 || verify_items(array.buffers[2].data, CHAR_BIT, offsets[0], length)
             : verify(array.child_data[0], offsets[0], length);
}

bool RowChecksums::verify_items(const std::uint8_t* items, std::int64_t bits_each, std::int64_t first,
                                std::int64_t count) const {
  const std::size_t start = std::bit_cast<std::size_t>(items) - std::bit_cast<std::size_t>(bytes_.data());
  const std::size_t end = start + ((((first + count) * bits_each) + CHAR_BIT - 1) / CHAR_BIT);
  if (start > bytes_.size() || end > bytes_.size()) {
    return false;
  }
  std::size_t segment = (start + (first * bits_each / CHAR_BIT)) / kSegmentBytes;
  std::string_view expected =
      checksums_.substr(std::min(segment * sizeof(SegmentChecksum), checksums_.size()));
  __builtin_prefetch(expected.data());
  prefetch_into_cpu_cache(
      bytes_.substr(segment * kSegmentBytes, (divide_up(end, kSegmentBytes) - segment) * kSegmentBytes));
  for (; segment * kSegmentBytes < end; ++segment) {
    if (unpack<SegmentChecksum>(expected) !=
        checksum_of_segment(bytes_.substr(segment * kSegmentBytes, kSegmentBytes))) {
      return false;
    }
  }
  return true;
}

}  // namespace feedline::table
