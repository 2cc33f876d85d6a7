#pragma once

#include "tables/storage/table_context.h"

namespace feedline::table {

struct PlanningResult {
  TablePlan plan;                     ///< It is yet to be divided.
  std::shared_ptr<TableFiles> files;  ///< Still open, for the decoding.
  std::vector<std::string> notes;     ///< See Survey.
};

/// Reads a table's metadata and its footers, and the columns that are INT96 or that its filter and its
/// deletes compare.
Result<PlanningResult> make_plan(TableContext& context, const LoadRequest& request, const Cancel& cancel);

}  // namespace feedline::table
