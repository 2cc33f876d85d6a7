// Spark, Hive and Impala store a timestamp as INT96: a day, and the nanoseconds within that day.
//
// No Arrow type holds every such value. Nanoseconds reach only from 1677 to 2262, and microseconds lack three
// digits. So a column is read in nanoseconds, unless the planner has seen a value outside those years.
#pragma once

#include "tables/columns/selection.h"
#include "tables/plan/table_files.h"

namespace feedline::table {

/// Switches to microseconds the columns whose values don't fit nanoseconds. It reads the selected INT96
/// columns of the row groups that the filter may match, and fails for a column that fits neither unit.
Result<> choose_int96_units(TableFiles& files, DiscoveredTable& discovered, const LoadRequest& request,
                            const Cancel& cancel);

}  // namespace feedline::table
