#include "tables/columns/selection.h"

#include <arrow/api.h>
#include <arrow/io/memory.h>
#include <arrow/ipc/dictionary.h>
#include <arrow/ipc/reader.h>

#include <ranges>

#include "tables/columns/field_metadata.h"

namespace feedline::table {
namespace {

Result<> check_supported(const arrow::FieldVector& fields) {
  for (const Field& field : fields) {
    if (const std::string type = property_of(*field, kUnsupportedKey); !type.empty()) {
      return fail(ErrorKind::failed,
                  "the column {} has the type {}, which is not supported. Leave it out with --columns",
                  printable(field->name()), printable(type));
    }
    FL_TRY(check_supported(field->type()->fields()));
  }
  return {};
}

}  // namespace

Result<Selection> Selection::of(const arrow::Schema& whole, const LoadRequest& request) {
  arrow::FieldVector fields = request.columns.empty() ? whole.fields() : arrow::FieldVector();
  const auto add = [&](const Field& field) {
    if (!std::ranges::contains(fields, field)) {
      fields.push_back(field);
    }
  };
  for (const std::string& name : request.columns) {
    add(whole.field(
        FL_TRY(find_field_index(whole.fields(), name).transform_error(with_context("--columns")))));
  }
  if (fields.empty()) {
    return fail(ErrorKind::failed, "it has no columns");
  }
  Selection selection{.served_columns = static_cast<int>(fields.size())};
  selection.filter = FL_TRY(Filter::bind(request.filter, whole).transform_error(with_context("--filter")));
  std::ranges::for_each(selection.filter.columns(), add);
  FL_TRY(check_supported(fields));
  selection.read_schema =
      arrow::schema(std::move(fields), request.columns.empty() ? whole.metadata() : nullptr);
  return selection;
}

Result<Selection> Selection::of(const TablePlan& plan) {
  arrow::io::BufferReader bytes(std::make_shared<arrow::Buffer>(plan.schema));
  arrow::ipc::DictionaryMemo none;
  const Schema stored = FL_TRY(from_arrow(arrow::ipc::ReadSchema(&bytes, &none)));
  Selection selection{
      .read_schema = arrow::schema(transform_fields(stored->fields(), plain_field), stored->metadata()),
      .served_columns = plan.served_columns};
  selection.filter = FL_TRY(Filter::bind(plan.filter, *selection.read_schema));
  return selection;
}

Schema Selection::served_schema() const {
  const auto served = read_schema->fields() | std::views::take(served_columns);
  return arrow::schema(transform_fields(served, public_field), read_schema->metadata());
}

}  // namespace feedline::table
