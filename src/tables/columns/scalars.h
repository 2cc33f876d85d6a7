#pragma once

#include "tables/columns/arrow_types.h"
#include "tables/encodings/table_json.h"

namespace feedline::table {

/// Converts one value from any of Iceberg's forms: JSON, Avro as AvroFile returns it, or its binary encoding.
/// A value of an atomic type may also be given as text.
Result<Scalar> scalar_of(const Json& value, const Type& type);

/// The value of a field in rows that were written without it.
Result<Scalar> default_of(const arrow::Field& field);

}  // namespace feedline::table
