// The text of `--filter`, parsed.
#pragma once

#include <string>
#include <vector>

#include "base/result.h"

namespace feedline::table {

/// A column, and then the fields within it.
using ColumnPath = std::vector<std::string>;

struct Literal {
  enum class LiteralKind : std::uint8_t { number, text, boolean };
  LiteralKind kind = LiteralKind::text;
  std::string text;
};

enum class ConditionOp : std::uint8_t {
  all,
  any,
  is_null,
  in,
  equal,
  less,
  greater,
  less_equal,
  greater_equal
};

/// Each `not` is pushed down to the tests of columns.
struct Condition {
  ConditionOp op = ConditionOp::all;
  bool is_negated = false;
  std::vector<Condition> operands;  ///< Of `all` and `any`.
  ColumnPath column;
  ColumnPath other_column;  ///< A comparison has this, or else one literal.
  std::vector<Literal> literals;
};

/// Blank text gives `all` of nothing.
Result<Condition> parse_condition(std::string_view text);

}  // namespace feedline::table
