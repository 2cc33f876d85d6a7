#pragma once

#include "tables/columns/filter.h"
#include "tables/iceberg/iceberg_metadata.h"

namespace feedline::table::iceberg {

/// The bounds of a column according to the statistics and the partition in a manifest's `data_file`. Throws
/// if the JSON is malformed.
ColumnBounds bounds_in(const Json& file, const PartitionSpec& spec, const arrow::Field& column);

}  // namespace feedline::table::iceberg
