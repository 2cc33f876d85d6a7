// Checksums of a piece's short lines. The store's own cover 64 KiB each, which a row that is picked by itself
// can't pay for.
#pragma once

#include "tables/columns/arrow_types.h"

namespace arrow {
struct ArraySpan;
}  // namespace arrow

namespace feedline::table {

/// Makes the checksums of a file, from its start, while it is being written.
class RowChecksumBuilder {
 public:
  void add(std::string_view bytes);
  std::string finish();

 private:
  std::string partial_segment_;
  std::string checksums_;
};

/// A view of a file and of its checksums. Damage to either is a mismatch.
class RowChecksums {
 public:
  RowChecksums() = default;
  RowChecksums(std::string_view bytes, std::string_view checksums) : bytes_(bytes), checksums_(checksums) {}

  /// Checks each byte that these items of an array in the file consist of. No for a layout that it doesn't
  /// know.
  [[nodiscard]] bool verify(const arrow::ArraySpan& array, std::int64_t first, std::int64_t count) const;

 private:
  template <class Offset>
  [[nodiscard]] bool verify_variable_length(const arrow::ArraySpan& array, std::int64_t first,
                                            std::int64_t count) const;
  [[nodiscard]] bool verify_items(const std::uint8_t* items, std::int64_t bits_each, std::int64_t first,
                                  std::int64_t count) const;

  std::string_view bytes_;
  std::string_view checksums_;
};

}  // namespace feedline::table
