// Parses the text of `--filter` into a syntax tree.
#pragma once

#include <string>
#include <vector>

#include "base/result.h"

namespace feedline::table {

/// A column's name, followed by the names of the nested fields within that column.
using ColumnPath = std::vector<std::string>;

enum class LiteralKind : std::uint8_t { number, text, boolean };

struct Literal {
  LiteralKind kind = LiteralKind::text;
  std::string text;
};

enum class FilterOp : std::uint8_t { all, any, is_null, in, equal, less, greater, less_equal, greater_equal };

/// A node of the syntax tree. Every `not` is pushed down to the leaves, which test columns.
struct Condition {
  FilterOp op = FilterOp::all;
  bool is_negated = false;
  std::vector<Condition> operands;  ///< Only `all` and `any` have operands.
  ColumnPath column;
  ColumnPath other_column;  ///< A comparison has either a second column or one literal.
  std::vector<Literal> literals;
};

/// Blank text gives an `all` with no operands, which matches every row.
Result<Condition> parse_condition(std::string_view text);

}  // namespace feedline::table
