// This folder works on a table's columns as Arrow data: it binds `--columns` and `--filter` to a schema,
// evaluates the filter, and converts the columns of one file to those of the table. It knows neither Parquet
// nor Iceberg.
//
// This header has short names for Arrow's types, and converts between Arrow's errors and Feedline's.
#pragma once

#include <arrow/result.h>
#include <arrow/type_fwd.h>

#include <functional>

#include "base/result.h"

namespace feedline::table {

using Array = std::shared_ptr<arrow::Array>;
using Batch = std::shared_ptr<arrow::RecordBatch>;
using Field = std::shared_ptr<arrow::Field>;
using Scalar = std::shared_ptr<arrow::Scalar>;
using Schema = std::shared_ptr<arrow::Schema>;
using Type = std::shared_ptr<arrow::DataType>;
using BatchSink = std::function<Result<>(const Batch& batch)>;

/// For returning an error from a callback that Arrow invokes. `from_arrow` recovers the original error.
arrow::Status to_arrow_status(const Result<>& result);

Result<> from_arrow(const arrow::Status& status);

template <class T>
Result<T> from_arrow(arrow::Result<T> result) {
  FL_TRY(from_arrow(result.status()));
  return std::move(result).MoveValueUnsafe();
}

}  // namespace feedline::table
