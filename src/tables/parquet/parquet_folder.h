#pragma once

#include "tables/columns/selection.h"
#include "tables/plan/table_files.h"

namespace feedline::table {

/// Finds the table in one Parquet file, or in all files beneath a folder, in the order of their keys. Columns
/// are matched by name, and each folder named KEY=VALUE adds a partition column.
Result<DiscoveredTable> discover_parquet(TableFiles& files, bool is_one_file, const LoadRequest& request,
                                         const Cancel& cancel);

}  // namespace feedline::table
