#pragma once

#include <memory>

#include "base/cancel.h"
#include "tables/plan/table_plan.h"

namespace feedline::table {

class Table;

/// A range of rows, and the Flight URL of the machine that serves them.
struct RowLocation {
  RowRange rows;
  std::string url;
};

/// Appends the rows, and merges them into the last location if that has the same URL.
inline void append_location(std::vector<RowLocation>& locations, RowRange rows, const std::string& url) {
  if (locations.empty() || locations.back().url != url) {
    locations.push_back({.rows = {.first = rows.first}, .url = url});
  }
  locations.back().rows.count += rows.count;
}

/// What the Flight frontend needs in order to find tables and their rows. Thread-safe.
class TableProvider {
 public:
  TableProvider() = default;
  TableProvider(TableProvider&&) = delete;
  virtual ~TableProvider() = default;

  virtual std::vector<std::string> names() = 0;

  /// An empty version stands for the current one.
  virtual Result<std::shared_ptr<Table>> find_by_name(const std::string& name, const std::string& version,
                                                      const Cancel& cancel) = 0;
  virtual Result<std::shared_ptr<Table>> find_by_id(const std::string& id, const Cancel& cancel) = 0;

  /// Returns at least one location, even for an empty range.
  virtual std::vector<RowLocation> locate(const Table& table, RowRange rows, const Cancel& cancel) = 0;
};

}  // namespace feedline::table
