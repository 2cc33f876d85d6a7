#pragma once

#include <functional>
#include <memory>

#include "tables/plan/table_plan.h"

namespace roaring::api {
struct roaring64_bitmap_s;
}

namespace feedline::table {

/// A set of row positions in one file, as a Roaring bitmap.
class RowBitmap {
 public:
  RowBitmap();

  /// Parses Roaring's portable 64-bit format. Empty input gives the empty set.
  static Result<RowBitmap> parse(std::string_view bytes);

  /// Parses a blob of Iceberg's type deletion-vector-v1.
  static Result<RowBitmap> parse_deletion_vector(std::string_view blob);

  [[nodiscard]] std::string serialize();

  void add(std::uint64_t position);
  [[nodiscard]] std::uint64_t count(RowRange among) const;
  void for_each(RowRange among, const std::function<void(std::uint64_t position)>& visit) const;

 private:
  using Bitmap = roaring::api::roaring64_bitmap_s;
  std::unique_ptr<Bitmap, void (*)(Bitmap*)> bitmap_;
};

}  // namespace feedline::table
