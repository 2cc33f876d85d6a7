#pragma once

#include <functional>

#include "tables/columns/arrow_types.h"
#include "tables/encodings/row_bitmap.h"
#include "tables/request/condition.h"

namespace feedline::table {

/// What statistics say about a column's values in a file or a row group. The defaults rule nothing out.
struct ColumnBounds {
  Scalar min;  ///< `min` and `max` have the column's type, and may ignore NaN.
  Scalar max;
  bool may_have_nulls = true;
  bool may_have_values = true;
  std::function<bool(const arrow::Scalar& value)> may_contain = [](const arrow::Scalar&) { return true; };

  static ColumnBounds of_constant(const Scalar& value);
};

/// A condition that is bound to a table's columns. As in SQL, a comparison with null never matches, whether
/// or not it is negated. Immutable.
class Filter {
 public:
  using BoundsOf = std::function<ColumnBounds(const arrow::Field& column)>;

  static Result<Filter> bind(std::string_view text, const arrow::Schema& schema);

  [[nodiscard]] bool is_empty() const { return columns_.empty(); }
  [[nodiscard]] const arrow::FieldVector& columns() const { return columns_; }

  /// False only if no row can match.
  [[nodiscard]] bool may_match(const BoundsOf& bounds_of) const { return may_match(root_, bounds_of); }

  /// True for each row that matches, and false or null for the others. The batch must contain `columns()`.
  [[nodiscard]] Result<Array> evaluate(const arrow::RecordBatch& batch) const {
    return evaluate(root_, batch);
  }

 private:
  struct Operand {
    Field column;
    std::vector<int> path;  // The indexes of nested fields within the column.
    Type type;
  };

  struct BoundCondition {
    FilterOp op = FilterOp::all;
    bool is_negated = false;
    std::vector<BoundCondition> operands;
    Operand left;
    Operand right;
    arrow::ScalarVector values;
    Array set;  // The values of `in`.
  };

  Result<BoundCondition> bind_condition(const Condition& condition, const arrow::Schema& schema);
  Result<Operand> bind_operand(const ColumnPath& path, const arrow::Schema& schema);
  static bool may_match(const BoundCondition& node, const BoundsOf& bounds_of);
  static Result<Array> evaluate(const BoundCondition& node, const arrow::RecordBatch& batch);
  static Result<Array> values_of(const Operand& operand, const arrow::RecordBatch& batch);

  BoundCondition root_;
  arrow::FieldVector columns_;
};

/// Selects the rows of a file that belong to the table: those that match the filter and are not deleted.
struct RowSelector {
  const Filter& filter;
  RowBitmap deleted;

  /// True for each selected row. Returns a null pointer if there is no filter and no row of the batch is
  /// deleted.
  [[nodiscard]] Result<std::shared_ptr<arrow::BooleanArray>> mask_of(const arrow::RecordBatch& batch,
                                                                     RowRange positions) const;
};

}  // namespace feedline::table
