#pragma once

#include "tables/columns/arrow_types.h"
#include "tables/encodings/table_json.h"

namespace feedline::table::iceberg {

/// The fields of a schema or a struct, with the metadata of fields.h. `mapping` is the name mapping of that
/// level, or null if the table has none. It throws where the JSON is malformed.
Result<arrow::FieldVector> fields_of(const Json& type, const Json& mapping);

}  // namespace feedline::table::iceberg
