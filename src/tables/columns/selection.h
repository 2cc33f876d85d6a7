#pragma once

#include "tables/columns/filter.h"
#include "tables/plan/table_plan.h"

namespace feedline::table {

/// The columns and rows of a table that `--columns` and `--filter` select.
struct Selection {
  Schema read_schema;  ///< The served columns, and then those that only the filter needs.
  int served_columns = 0;
  Filter filter;

  static Result<Selection> of(const arrow::Schema& whole, const LoadRequest& request);
  static Result<Selection> of(const TablePlan& plan);

  /// The schema that clients see.
  [[nodiscard]] Schema served_schema() const;
};

/// A table's files, before their row groups are known.
struct DiscoveredTable {
  Selection selection;
  std::vector<DataFile> files;
  std::optional<std::int64_t> snapshot;
  std::vector<std::string> notes;  ///< Lines for the user, on what was skipped or inferred.
};

}  // namespace feedline::table
