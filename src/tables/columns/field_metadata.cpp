#include "tables/columns/field_metadata.h"

#include <arrow/extension_type.h>
#include <arrow/util/key_value_metadata.h>

#include <ranges>

namespace feedline::table {
namespace {

constexpr std::size_t kMaxColumnsNamed = 20;

}  // namespace

std::string property_of(const arrow::Field& field, std::string_view key) {
  const int index = field.metadata() ? field.metadata()->FindKey(key) : -1;
  return index < 0 ? "" : field.metadata()->value(index);
}

Type with_children(const arrow::DataType& type, arrow::FieldVector children) {
  switch (type.id()) {
    case arrow::Type::STRUCT:
      return arrow::struct_(children);
    case arrow::Type::MAP:
      return std::make_shared<arrow::MapType>(std::move(children[0]));
    case arrow::Type::LARGE_LIST:
      return arrow::large_list(std::move(children[0]));
    case arrow::Type::FIXED_SIZE_LIST:
      return arrow::fixed_size_list(std::move(children[0]),
                                    dynamic_cast<const arrow::FixedSizeListType&>(type).list_size());
    default:
      return arrow::list(std::move(children[0]));
  }
}

arrow::FieldVector transform_fields(std::span<const Field> fields, Field (*change)(const Field&)) {
  return fields | std::views::transform(change) | std::ranges::to<std::vector>();
}

Field transform_children(const Field& field, Field (*change)(const Field&)) {
  const Type& type = field->type();
  return field->WithType(
      type->num_fields() == 0 ? type : with_children(*type, transform_fields(type->fields(), change)));
}

bool has_timestamps_in(const Field& field, arrow::TimeUnit::type unit) {
  const auto* timestamp = dynamic_cast<const arrow::TimestampType*>(field->type().get());
  return (timestamp != nullptr && timestamp->unit() == unit) ||
         std::ranges::any_of(field->type()->fields(),
                             [&](const Field& child) { return has_timestamps_in(child, unit); });
}

Field with_int96_in_microseconds(const Field& column) {
  return column->WithMergedMetadata(arrow::key_value_metadata({std::string(kInt96UnitKey)}, {"us"}));
}

bool has_int96_in_microseconds(const arrow::Field& column) {
  return !property_of(column, kInt96UnitKey).empty();
}

Field plain_field(const Field& field) {
  if (const auto* extension = dynamic_cast<const arrow::ExtensionType*>(field->type().get())) {
    return plain_field(field->WithType(extension->storage_type())
                           ->WithMergedMetadata(arrow::key_value_metadata(
                               {"ARROW:extension:name", "ARROW:extension:metadata"},
                               {extension->extension_name(), extension->Serialize()})));
  }
  if (const auto* dictionary = dynamic_cast<const arrow::DictionaryType*>(field->type().get())) {
    return plain_field(field->WithType(dictionary->value_type()));
  }
  // A slice of a string view or binary view would be sent with all the bytes of its batch.
  if (const arrow::Type::type id = field->type()->id();
      id == arrow::Type::STRING_VIEW || id == arrow::Type::BINARY_VIEW) {
    return field->WithType(id == arrow::Type::STRING_VIEW ? arrow::utf8() : arrow::binary());
  }
  return transform_children(field, plain_field);
}

Field public_field(const Field& field) {
  const auto metadata = std::make_shared<arrow::KeyValueMetadata>();
  for (std::int64_t index = 0; field->metadata() && index < field->metadata()->size(); ++index) {
    if (!field->metadata()->key(index).starts_with("feedline:")) {
      metadata->Append(field->metadata()->key(index), field->metadata()->value(index));
    }
  }
  return transform_children(field->WithMetadata(metadata->size() > 0 ? metadata : nullptr), public_field);
}

Field without_metadata(const Field& field) {
  return transform_children(field->RemoveMetadata(), without_metadata);
}

Result<int> find_field_index(const arrow::FieldVector& fields, const std::string& name) {
  std::vector<int> case_variants;
  std::string listed_names;
  for (int index = 0; const Field& field : fields) {
    if (field->name() == name) {
      return index;
    }
    if (lower_case(field->name()) == lower_case(name)) {
      case_variants.push_back(index);
    }
    if (std::cmp_less(index++, kMaxColumnsNamed)) {
      listed_names += (listed_names.empty() ? "" : ", ") + printable(field->name());
    }
  }
  if (case_variants.size() != 1) {
    return fail(ErrorKind::failed, "there is no column {}{}{}{}", printable(name),
                listed_names.empty() ? "" : ". There are ", listed_names,
                fields.size() > kMaxColumnsNamed ? " and more" : "");
  }
  return case_variants.front();
}

}  // namespace feedline::table
