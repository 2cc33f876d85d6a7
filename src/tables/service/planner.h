#pragma once

#include "tables/storage/table_context.h"

namespace feedline::table {

struct PlanningResult {
  TablePlan plan;                     ///< Not yet divided into pieces.
  std::shared_ptr<TableFiles> files;  ///< Still open, so that decoding can reuse them.
  std::vector<std::string> notes;     ///< See DiscoveredTable.
};

/// Makes the plan of a Parquet or Iceberg table. It reads the metadata and the footers, plus the INT96
/// columns and the columns that the filter and the deletes compare.
Result<PlanningResult> make_plan(TableContext& context, const LoadRequest& request, const Cancel& cancel);

}  // namespace feedline::table
