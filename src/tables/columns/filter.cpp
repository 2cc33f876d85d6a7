#include "tables/columns/filter.h"

#include <arrow/api.h>
#include <arrow/compute/api_scalar.h>
#include <arrow/compute/cast.h>
#include <arrow/compute/exec.h>
#include <arrow/compute/initialize.h>

#include "tables/columns/field_metadata.h"
#include "tables/columns/scalars.h"

namespace feedline::table {
namespace {

/// The name of the Arrow compute function for an operator.
const char* arrow_function_of(FilterOp op) {
  constexpr std::array kFunctions{"and_kleene", "or_kleene", "is_null",    "is_in",        "equal",
                                  "less",       "greater",   "less_equal", "greater_equal"};
  return kFunctions.at(std::to_underlying(op));
}

FilterOp opposite_of(FilterOp op) {
  switch (op) {
    case FilterOp::less:
      return FilterOp::greater_equal;
    case FilterOp::greater:
      return FilterOp::less_equal;
    case FilterOp::less_equal:
      return FilterOp::greater;
    default:
      return FilterOp::less;
  }
}

Result<Array> call_function(const char* function, const std::vector<arrow::Datum>& arguments,
                            const arrow::compute::FunctionOptions* options = nullptr) {
  return FL_TRY(from_arrow(arrow::compute::CallFunction(function, arguments, options))).make_array();
}

/// Whether `bound OP value` is true. False if the bound is unknown.
bool is_known_to_hold(const Scalar& bound, FilterOp op, const Scalar& value) {
  if (!bound) {
    return false;
  }
  const arrow::Result<arrow::Datum> result =
      arrow::compute::CallFunction(arrow_function_of(op), {bound, value});
  return result.ok() && result->scalar()->Equals(arrow::BooleanScalar(true));
}

/// Drops bounds that are NaN, or whose minimum is above the maximum: the file's writer compared wrongly.
ColumnBounds without_inconsistent_bounds(ColumnBounds bounds) {
  const Scalar& min = bounds.min ? bounds.min : bounds.max;
  const Scalar& max = bounds.max ? bounds.max : bounds.min;
  if (!is_known_to_hold(min, FilterOp::less_equal, max)) {
    bounds.min = bounds.max = nullptr;
  }
  return bounds;
}

/// The result has the column's type, unless the literal is a number or a time that this type can't represent.
Result<Scalar> value_of(const Literal& literal, const Type& type) {
  const arrow::Type::type id = type->id();
  const bool is_exact_number = arrow::is_integer(id) || arrow::is_decimal(id);
  if (id == arrow::Type::NA) {
    return arrow::MakeNullScalar(type);
  }
  const bool is_suitable = literal.kind == LiteralKind::text ||
                           (literal.kind == LiteralKind::number ? is_exact_number || arrow::is_floating(id)
                                                                : id == arrow::Type::BOOL);
  if (is_suitable && !arrow::is_nested(id)) {
    const bool is_bytes = arrow::is_base_binary_like(id);
    if (Result<Scalar> exact = scalar_of(is_bytes ? as_binary(literal.text) : Json(literal.text), type)) {
      return exact;
    }
  }
  if (const auto* timestamp = dynamic_cast<const arrow::TimestampType*>(type.get());
      is_suitable && timestamp != nullptr && timestamp->unit() == arrow::TimeUnit::NANO) {
    if (Result<Scalar> in_microseconds =
            scalar_of(literal.text, arrow::timestamp(arrow::TimeUnit::MICRO, timestamp->timezone()))) {
      return in_microseconds;
    }
  }
  arrow::Decimal256 number;
  int precision = 0;
  int scale = 0;
  if (is_suitable && is_exact_number &&
      arrow::Decimal256::FromString(literal.text, &number, &precision, &scale).ok()) {
    const arrow::Datum wide(std::make_shared<arrow::Decimal256Scalar>(
        number, FL_TRY(from_arrow(arrow::Decimal256Type::Make(std::max({precision, scale, 1}), scale)))));
    return arrow::compute::Cast(wide, type).ValueOr(wide).scalar();
  }
  return fail(ErrorKind::failed, "{} is no value of its type, {}", printable(literal.text), type->ToString());
}

/// Arrow can't compare nanoseconds with a time outside the years 1677 to 2262. This returns a comparison with
/// the first or the last representable nanosecond that gives the same result for every value.
std::pair<FilterOp, Scalar> clamp_to_nanosecond_range(FilterOp op, const Scalar& value, const Type& type) {
  const auto* time = dynamic_cast<const arrow::TimestampScalar*>(value.get());
  if (time == nullptr || value->type->Equals(type)) {
    return {op, value};
  }
  if (time->value > 0) {
    return {op == FilterOp::less || op == FilterOp::less_equal ? FilterOp::less_equal : FilterOp::greater,
            std::make_shared<arrow::TimestampScalar>(INT64_MAX, type)};
  }
  return {op == FilterOp::greater || op == FilterOp::greater_equal ? FilterOp::greater_equal : FilterOp::less,
          std::make_shared<arrow::TimestampScalar>(INT64_MIN, type)};
}

Result<Array> set_of(arrow::ScalarVector values, const Type& type) {
  std::erase_if(values, [&](const Scalar& value) { return !value->type->Equals(type); });
  const auto builder = FL_TRY(from_arrow(arrow::MakeBuilder(type)));
  FL_TRY(from_arrow(builder->AppendScalars(values)));
  // Arrow looks a value up by its bits, in which 0.0 and -0.0 differ.
  if (arrow::is_floating(type->id())) {
    const arrow::ScalarVector zeros{FL_TRY(scalar_of("0", type)), FL_TRY(scalar_of("-0", type))};
    if (std::ranges::any_of(values, [&](const Scalar& value) {
          return is_known_to_hold(value, FilterOp::equal, zeros[0]);
        })) {
      FL_TRY(from_arrow(builder->AppendScalars(zeros)));
    }
  }
  return from_arrow(builder->Finish());
}

}  // namespace

ColumnBounds ColumnBounds::of_constant(const Scalar& value) {
  return {.min = value, .max = value, .may_have_nulls = !value->is_valid, .may_have_values = value->is_valid};
}

Result<Filter> Filter::bind(std::string_view text, const arrow::Schema& schema) {
  static const arrow::Status kernels = arrow::compute::Initialize();
  FL_TRY(from_arrow(kernels));
  Filter filter;
  filter.root_ = FL_TRY(filter.bind_condition(FL_TRY(parse_condition(text)), schema));
  return filter;
}

Result<Filter::BoundCondition> Filter::bind_condition(const Condition& condition,
                                                      const arrow::Schema& schema) {
  BoundCondition node{.op = condition.op, .is_negated = condition.is_negated};
  if (condition.column.empty()) {
    for (const Condition& child : condition.operands) {
      node.operands.push_back(FL_TRY(bind_condition(child, schema)));
    }
    return node;
  }
  node.left = FL_TRY(bind_operand(condition.column, schema));
  if (!condition.other_column.empty()) {
    node.right = FL_TRY(bind_operand(condition.other_column, schema).transform_error([](Error error) {
      error.message += ". Text goes in single quotes";
      return error;
    }));
  }
  const auto about_column = with_context("the column " + printable(condition.column.back()));
  for (const Literal& literal : condition.literals) {
    node.values.push_back(FL_TRY(value_of(literal, node.left.type).transform_error(about_column)));
  }
  if (node.op == FilterOp::in) {
    node.set = FL_TRY(set_of(node.values, node.left.type));
  } else if (!node.values.empty()) {
    std::tie(node.op, node.values.front()) =
        clamp_to_nanosecond_range(node.op, node.values.front(), node.left.type);
  }
  // Evaluate on an empty batch, so that types that can't be compared fail now, and not only in a file with
  // rows.
  const Batch no_rows = FL_TRY(from_arrow(arrow::RecordBatch::MakeEmpty(arrow::schema(columns_))));
  FL_TRY(evaluate(node, *no_rows).transform_error(about_column));
  return node;
}

Result<Filter::Operand> Filter::bind_operand(const ColumnPath& path, const arrow::Schema& schema) {
  Operand operand{.column = schema.field(FL_TRY(find_field_index(schema.fields(), path.front())))};
  operand.type = operand.column->type();
  for (const std::string& name : std::span(path).subspan(1)) {
    const bool is_struct = operand.type->id() == arrow::Type::STRUCT;
    operand.path.push_back(
        FL_TRY(find_field_index(is_struct ? operand.type->fields() : arrow::FieldVector(), name)
                   .transform_error(with_context("in " + printable(path.front())))));
    operand.type = operand.type->field(operand.path.back())->type();
  }
  if (!std::ranges::contains(columns_, operand.column)) {
    columns_.push_back(operand.column);
  }
  return operand;
}

bool Filter::may_match(const BoundCondition& node, const BoundsOf& bounds_of) {
  const auto may_child_match = [&](const BoundCondition& child) { return may_match(child, bounds_of); };
  if (node.op == FilterOp::all || node.op == FilterOp::any) {
    return node.op == FilterOp::all ? std::ranges::all_of(node.operands, may_child_match)
                                    : std::ranges::any_of(node.operands, may_child_match);
  }
  if (!node.left.path.empty() || node.right.column || arrow::is_nested(node.left.type->id())) {
    return true;
  }
  const ColumnBounds bounds = without_inconsistent_bounds(bounds_of(*node.left.column));
  if (node.op == FilterOp::is_null) {
    return node.is_negated ? bounds.may_have_values : bounds.may_have_nulls;
  }
  // A NaN, which bounds leave out, passes every negated test.
  if (!bounds.may_have_values || (node.is_negated && arrow::is_floating(node.left.type->id()))) {
    return bounds.may_have_values;
  }
  if (node.op != FilterOp::equal && node.op != FilterOp::in) {
    const FilterOp op = node.is_negated ? opposite_of(node.op) : node.op;
    const bool wants_small = op == FilterOp::less || op == FilterOp::less_equal;
    return !is_known_to_hold(wants_small ? bounds.min : bounds.max, opposite_of(op), node.values.front());
  }
  if (node.is_negated) {
    return std::ranges::none_of(node.values, [&](const Scalar& value) {
      return is_known_to_hold(bounds.min, FilterOp::equal, value) &&
             is_known_to_hold(bounds.max, FilterOp::equal, value);
    });
  }
  return std::ranges::any_of(node.values, [&](const Scalar& value) {
    return !is_known_to_hold(bounds.min, FilterOp::greater, value) &&
           !is_known_to_hold(bounds.max, FilterOp::less, value) && bounds.may_contain(*value);
  });
}

Result<Array> Filter::evaluate(const BoundCondition& node, const arrow::RecordBatch& batch) {
  Array result;
  for (const BoundCondition& child : node.operands) {
    const Array next = FL_TRY(evaluate(child, batch));
    result = result ? FL_TRY(call_function(arrow_function_of(node.op), {result, next})) : next;
  }
  if (result) {
    return result;
  }
  std::vector<arrow::Datum> arguments{FL_TRY(values_of(node.left, batch))};
  if (node.op == FilterOp::in) {
    const arrow::compute::SetLookupOptions options(node.set, arrow::compute::SetLookupOptions::EMIT_NULL);
    result = FL_TRY(call_function(arrow_function_of(node.op), arguments, &options));
  } else {
    if (node.op != FilterOp::is_null) {
      arguments.push_back(node.right.column ? arrow::Datum(FL_TRY(values_of(node.right, batch)))
                                            : node.values.front());
    }
    result = FL_TRY(call_function(arrow_function_of(node.op), arguments));
  }
  return node.is_negated ? call_function("invert", {result}) : result;
}

Result<Array> Filter::values_of(const Operand& operand, const arrow::RecordBatch& batch) {
  const Array column = batch.GetColumnByName(operand.column->name());
  return operand.path.empty() ? column : from_arrow(arrow::FieldPath(operand.path).GetFlattened(*column));
}

Result<std::shared_ptr<arrow::BooleanArray>> RowSelector::mask_of(const arrow::RecordBatch& batch,
                                                                  RowRange positions) const {
  Array mask = filter.is_empty() ? nullptr : FL_TRY(filter.evaluate(batch));
  if (deleted.count(positions) > 0) {
    const std::shared_ptr<arrow::Buffer> bits = FL_TRY(from_arrow(arrow::AllocateBitmap(batch.num_rows())));
    std::ranges::fill(bits->mutable_span_as<std::uint8_t>(), UINT8_MAX);
    deleted.for_each(positions, [&](std::uint64_t position) {
      arrow::bit_util::ClearBit(bits->mutable_data(), static_cast<std::int64_t>(position - positions.first));
    });
    const Array alive = std::make_shared<arrow::BooleanArray>(batch.num_rows(), bits);
    mask = mask ? FL_TRY(call_function(arrow_function_of(FilterOp::all), {mask, alive})) : alive;
  }
  return std::static_pointer_cast<arrow::BooleanArray>(mask);
}

}  // namespace feedline::table
