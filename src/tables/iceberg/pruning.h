#pragma once

#include "tables/columns/filter.h"
#include "tables/iceberg/iceberg_metadata.h"

namespace feedline::table::iceberg {

/// What a manifest's `data_file` says of a column, by its statistics and its partition. It throws where the
/// JSON is malformed.
ColumnBounds bounds_in(const Json& file, const PartitionSpec& spec, const arrow::Field& column);

}  // namespace feedline::table::iceberg
