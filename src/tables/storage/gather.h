#pragma once

#include "tables/storage/table.h"

namespace feedline::table {

/// Gives rows of a table in any order, with the columns that have those numbers. `schema` is theirs.
Result<> gather(Table& table, std::span<const std::uint64_t> rows, std::span<const int> columns,
                const Schema& schema, const Table::Visitor& visit, const Cancel& cancel);

}  // namespace feedline::table
