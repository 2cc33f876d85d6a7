// This folder finds a table in plain files, as opposed to Iceberg: which of a folder's files hold rows, their
// format, their common schema, and their Hive partitions.
#pragma once

#include "tables/columns/selection.h"
#include "tables/folder/glob.h"
#include "tables/plan/table_files.h"

namespace feedline::table {

/// Finds the table in one file, or in the files beneath a folder that match `glob`, in the order of their
/// keys. Columns are matched by name, and each folder named KEY=VALUE adds a partition column.
Result<DiscoveredTable> discover_in_files(TableFiles& files, bool is_one_file,
                                          const std::optional<Glob>& glob, const LoadRequest& request,
                                          const Cancel& cancel);

}  // namespace feedline::table
