#pragma once

#include "tables/columns/arrow_types.h"
#include "tables/encodings/table_json.h"

namespace feedline::table::iceberg {

/// Converts the fields of an Iceberg schema or struct to Arrow, with the metadata of field_metadata.h.
/// `mapping` is the name mapping of that level, or null if the table has none. Throws if the JSON is
/// malformed.
Result<arrow::FieldVector> fields_of(const Json& type, const Json& mapping);

}  // namespace feedline::table::iceberg
