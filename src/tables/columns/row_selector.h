#pragma once

#include "tables/columns/filter.h"
#include "tables/encodings/row_bitmap.h"

namespace feedline::table {

/// Which rows of a file are in its table.
struct RowSelector {
  const Filter& filter;
  RowBitmap deleted;

  /// True for those. It is a null pointer if there is no filter and none of these rows is deleted.
  [[nodiscard]] Result<std::shared_ptr<arrow::BooleanArray>> mask_of(const arrow::RecordBatch& batch,
                                                                     RowRange positions) const;
};

}  // namespace feedline::table
