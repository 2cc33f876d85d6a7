#pragma once

#include "tables/columns/selection.h"
#include "tables/plan/table_files.h"

namespace feedline::table {

/// The table of one Parquet file, or of all beneath a folder, in the order of their keys. Columns match by
/// name, and each folder named KEY=VALUE gives one more.
Result<DiscoveredTable> discover_parquet(TableFiles& files, bool is_one_file, const LoadRequest& request,
                                         const Cancel& cancel);

}  // namespace feedline::table
