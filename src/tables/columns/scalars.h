#pragma once

#include "tables/columns/arrow_types.h"
#include "tables/encodings/table_json.h"

namespace feedline::table {

/// Takes one value in any of Iceberg's forms: its JSON, its Avro as AvroFile gives it, or its bytes as
/// binary. A value of an atomic type may also be its text.
Result<Scalar> scalar_of(const Json& value, const Type& type);

/// The value of a field in rows that were written without it.
Result<Scalar> default_of(const arrow::Field& field);

}  // namespace feedline::table
