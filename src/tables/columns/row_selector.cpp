#include "tables/columns/row_selector.h"

#include <arrow/api.h>
#include <arrow/compute/exec.h>

namespace feedline::table {

Result<std::shared_ptr<arrow::BooleanArray>> RowSelector::mask_of(const arrow::RecordBatch& batch,
                                                                  RowRange positions) const {
  Array mask = filter.is_empty() ? nullptr : FL_TRY(filter.evaluate(batch));
  if (deleted.count(positions) > 0) {
    const std::shared_ptr<arrow::Buffer> bits = FL_TRY(from_arrow(arrow::AllocateBitmap(batch.num_rows())));
    std::ranges::fill(bits->mutable_span_as<std::uint8_t>(), UINT8_MAX);
    deleted.for_each(positions, [&](std::uint64_t position) {
      arrow::bit_util::ClearBit(bits->mutable_data(), static_cast<std::int64_t>(position - positions.first));
    });
    const Array alive = std::make_shared<arrow::BooleanArray>(batch.num_rows(), bits);
    mask = mask ? FL_TRY(from_arrow(arrow::compute::CallFunction("and_kleene", {mask, alive}))).make_array()
                : alive;
  }
  return std::static_pointer_cast<arrow::BooleanArray>(mask);
}

}  // namespace feedline::table
