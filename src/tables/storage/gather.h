#pragma once

#include "tables/storage/table.h"

namespace feedline::table {

/// Reads the given rows of a table, in any order, with only the columns at the given indexes. `schema` is the
/// schema of those columns.
Result<> gather(Table& table, std::span<const std::uint64_t> rows, std::span<const int> columns,
                const Schema& schema, const BatchSink& visit, const Cancel& cancel);

}  // namespace feedline::table
