#pragma once

#include "tables/columns/filter.h"
#include "tables/encodings/row_bitmap.h"

namespace feedline::table {

/// Selects the rows of a file that belong to the table: those that match the filter and are not deleted.
struct RowSelector {
  const Filter& filter;
  RowBitmap deleted;

  /// True for each selected row. Returns a null pointer if there is no filter and no row of the batch is
  /// deleted.
  [[nodiscard]] Result<std::shared_ptr<arrow::BooleanArray>> mask_of(const arrow::RecordBatch& batch,
                                                                     RowRange positions) const;
};

}  // namespace feedline::table
