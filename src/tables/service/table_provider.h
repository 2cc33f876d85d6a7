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

/// Groups the rows by the URL that `url_of` gives for each piece's index. An empty range gives one location,
/// with `fallback_url`.
inline std::vector<RowLocation> locate_rows(const TablePlan& plan, RowRange rows,
                                            const std::function<std::string(std::size_t piece)>& url_of,
                                            const std::string& fallback_url) {
  std::vector<RowLocation> locations;
  for (std::size_t piece = 0; piece < plan.pieces.size(); ++piece) {
    if (const RowRange part = plan.pieces[piece].rows.intersect(rows); part.count > 0) {
      if (const std::string url = url_of(piece); locations.empty() || locations.back().url != url) {
        locations.push_back({.rows = {.first = part.first}, .url = url});
      }
      locations.back().rows.count += part.count;
    }
  }
  return locations.empty() ? std::vector<RowLocation>{{.rows = rows, .url = fallback_url}} : locations;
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
