// Arrow's types and errors in Feedline's terms.
#pragma once

#include <arrow/result.h>
#include <arrow/type_fwd.h>

#include "base/result.h"

namespace feedline::table {

using Array = std::shared_ptr<arrow::Array>;
using Batch = std::shared_ptr<arrow::RecordBatch>;
using Field = std::shared_ptr<arrow::Field>;
using Scalar = std::shared_ptr<arrow::Scalar>;
using Schema = std::shared_ptr<arrow::Schema>;
using Type = std::shared_ptr<arrow::DataType>;

/// For a call that Arrow makes into Feedline. `ok` gives the same error back.
arrow::Status to_arrow_status(const Result<>& outcome);

Result<> from_arrow(const arrow::Status& status);

template <class T>
Result<T> from_arrow(arrow::Result<T> result) {
  FL_TRY(from_arrow(result.status()));
  return std::move(result).MoveValueUnsafe();
}

}  // namespace feedline::table
