// Checksums over short segments of a piece, so that a single row can be verified cheaply. The disk cache's
// own checksums cover blocks of 64 KiB, which is too much to hash for one row.
#pragma once

#include "tables/columns/arrow_types.h"

namespace arrow {
struct ArraySpan;
}  // namespace arrow

namespace feedline::table {

/// Computes the checksums of a file while the file is being written.
class RowChecksumBuilder {
 public:
  void add(std::string_view bytes);
  std::string finish();

 private:
  std::string partial_segment_;
  std::string checksums_;
};

/// Refers to a file's bytes and to their checksums. Damage to either shows as a mismatch.
class RowChecksums {
 public:
  RowChecksums() = default;
  RowChecksums(std::string_view bytes, std::string_view checksums) : bytes_(bytes), checksums_(checksums) {}

  /// Verifies every byte of the given items of an array that lies in the file. Returns false for an unknown
  /// layout.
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
