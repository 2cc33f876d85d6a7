#include "tables/encodings/row_bitmap.h"

#include <roaring/roaring64.h>
#include <zlib.h>

#include "base/packing.h"

namespace feedline::table {
namespace {

using namespace roaring::api;

constexpr std::string_view kVectorMagic = "\xD1\xD3\x39\x64";

}  // namespace

RowBitmap::RowBitmap() : bitmap_(roaring64_bitmap_create(), roaring64_bitmap_free) {}

Result<RowBitmap> RowBitmap::parse(std::string_view bytes) {
  RowBitmap positions;
  if (!bytes.empty()) {
    positions.bitmap_.reset(roaring64_bitmap_portable_deserialize_safe(bytes.data(), bytes.size()));
  }
  const char* cause = "it is cut short or out of order";
  if (!positions.bitmap_ || !roaring64_bitmap_internal_validate(positions.bitmap_.get(), &cause)) {
    return fail(ErrorKind::failed, "its bitmap is damaged: {}", cause);
  }
  return positions;
}

Result<RowBitmap> RowBitmap::parse_deletion_vector(std::string_view blob) {
  const std::uint64_t length = std::byteswap(unpack<std::uint32_t>(blob).value_or(0));
  if (blob.size() != length + sizeof(std::uint32_t) || length <= kVectorMagic.size() ||
      !blob.starts_with(kVectorMagic)) {
    return fail(ErrorKind::failed, "there is no deletion vector where its manifest says");
  }
  const auto checksum =
      static_cast<std::uint32_t>(crc32_z(0, reinterpret_cast<const Bytef*>(blob.data()), length));
  if (blob.substr(length) != pack(std::byteswap(checksum))) {
    return fail(ErrorKind::failed, "a deletion vector has a wrong checksum");
  }
  return parse(blob.substr(kVectorMagic.size(), length - kVectorMagic.size()));
}

std::string RowBitmap::serialize() {
  if (roaring64_bitmap_is_empty(bitmap_.get())) {
    return "";
  }
  roaring64_bitmap_run_optimize(bitmap_.get());
  std::string bytes(roaring64_bitmap_portable_size_in_bytes(bitmap_.get()), '\0');
  roaring64_bitmap_portable_serialize(bitmap_.get(), bytes.data());
  return bytes;
}

void RowBitmap::add(std::uint64_t position) {
  roaring64_bitmap_add(bitmap_.get(), position);
}

std::uint64_t RowBitmap::count(RowRange among) const {
  return roaring64_bitmap_range_cardinality(bitmap_.get(), among.first, among.end());
}

void RowBitmap::for_each(RowRange among, const std::function<void(std::uint64_t)>& visit) const {
  const std::unique_ptr<roaring64_iterator_t, decltype(&roaring64_iterator_free)> next(
      roaring64_iterator_create(bitmap_.get()), roaring64_iterator_free);
  for (bool has_more = roaring64_iterator_move_equalorlarger(next.get(), among.first);
       has_more && roaring64_iterator_value(next.get()) < among.end();
       has_more = roaring64_iterator_advance(next.get())) {
    visit(roaring64_iterator_value(next.get()));
  }
}

}  // namespace feedline::table
