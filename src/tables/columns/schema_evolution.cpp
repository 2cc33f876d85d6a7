#include "tables/columns/schema_evolution.h"

#include <arrow/api.h>
#include <arrow/compute/cast.h>

#include "tables/columns/field_metadata.h"
#include "tables/columns/scalars.h"

namespace feedline::table {
namespace {

using Data = std::shared_ptr<arrow::ArrayData>;

/// Where Arrow's Parquet reader puts a field's ID.
constexpr std::string_view kParquetIdKey = "PARQUET:field_id";

/// Types of one family hold the same kind of value, and differ in width, unit or layout.
arrow::Type::type family_of(arrow::Type::type id) {
  using arrow::Type;
  if (arrow::is_decimal(id)) {
    return Type::DECIMAL128;
  }
  if (arrow::is_base_binary_like(id) || arrow::is_binary_view_like(id) || id == Type::FIXED_SIZE_BINARY) {
    return Type::BINARY;
  }
  if (id == Type::LARGE_LIST || id == Type::FIXED_SIZE_LIST) {
    return Type::LIST;
  }
  if (arrow::is_integer(id) || arrow::is_floating(id)) {
    return arrow::is_integer(id) ? Type::INT64 : Type::DOUBLE;
  }
  if (id == Type::TIME32 || id == Type::DATE64) {
    return id == Type::TIME32 ? Type::TIME64 : Type::DATE32;
  }
  return id;
}

/// Any two atomic types of plain Parquet files pass, because the planner has already unified their schemas.
bool can_convert(const arrow::DataType& found, const arrow::Field& wanted) {
  const arrow::Type::type from = family_of(found.id());
  const arrow::Type::type to = family_of(wanted.type()->id());
  return from == to || (from == arrow::Type::DATE32 && to == arrow::Type::TIMESTAMP) ||
         (property_of(wanted, kIdKey).empty() && !arrow::is_nested(from) && !arrow::is_nested(to));
}

Result<Data> cast_data(const Data& data, const Type& type,
                       const arrow::compute::CastOptions& options = arrow::compute::CastOptions::Safe()) {
  Data cast = FL_TRY(from_arrow(arrow::compute::Cast(data, type, options))).array()->Copy();
  cast->type = type;
  return cast;
}

Result<Data> conform_data(Data data, const arrow::Field& wanted, const PartitionValues& partition);

Result<arrow::ArrayDataVector> conform_fields(const arrow::FieldVector& found,
                                              const arrow::ArrayDataVector& data, std::int64_t length,
                                              const arrow::FieldVector& wanted,
                                              const PartitionValues& partition) {
  arrow::ArrayDataVector conformed;
  for (const Field& field : wanted) {
    const std::optional<int> index = FL_TRY(find_in_file(found, *field, partition));
    const auto repeat = [&](const Scalar& value) -> Result<Data> {
      return FL_TRY(from_arrow(arrow::MakeArrayFromScalar(*value, length)))->data();
    };
    Result<Data> column = index ? conform_data(data[*index], *field, partition)
                                : value_of_missing_field(*field, partition).and_then(repeat);
    if (!column) {
      return std::unexpected(with_context("the column " + printable(field->name()))(column.error()));
    }
    conformed.push_back(*std::move(column));
  }
  return conformed;
}

Result<Data> conform_data(Data data, const arrow::Field& wanted, const PartitionValues& partition) {
  const Type& type = wanted.type();
  if (const auto* extension = dynamic_cast<const arrow::ExtensionType*>(data->type.get())) {
    data = data->Copy();
    data->type = extension->storage_type();
  } else if (const auto* dictionary = dynamic_cast<const arrow::DictionaryType*>(data->type.get())) {
    data = FL_TRY(cast_data(data, dictionary->value_type()));
  }
  if (data->type->id() == arrow::Type::NA) {
    return FL_TRY(from_arrow(arrow::MakeArrayOfNull(type, data->length)))->data();
  }
  if (!can_convert(*data->type, wanted)) {
    return fail(ErrorKind::failed, "it is {} here, and {} in the table", data->type->ToString(),
                type->ToString());
  }
  if (!arrow::is_nested(type->id())) {
    // Iceberg's microseconds may have been written as nanoseconds.
    arrow::compute::CastOptions options;
    options.allow_time_truncate = !property_of(wanted, kIdKey).empty();
    return data->type->Equals(*type) ? data : cast_data(data, type, options);
  }
  data = data->Copy();
  if (type->id() == arrow::Type::STRUCT) {
    data->child_data = FL_TRY(conform_fields(data->type->fields(), data->child_data,
                                             data->offset + data->length, type->fields(), partition));
  } else if (type->id() == arrow::Type::MAP) {
    const Data entries = data->child_data[0] = data->child_data[0]->Copy();
    entries->type = type->field(0)->type();
    for (const int part : {0, 1}) {
      entries->child_data[part] =
          FL_TRY(conform_data(entries->child_data[part], *entries->type->field(part), partition));
    }
  } else {
    data->child_data[0] = FL_TRY(conform_data(data->child_data[0], *type->field(0), partition));
  }
  data->type = with_children(*data->type, type->fields());
  return data->type->Equals(*type) ? data : cast_data(data, type);
}

}  // namespace

std::string partition_value_key(const arrow::Field& field) {
  return property_of(field, kIdKey).append(property_of(field, kPartitionKey));
}

std::string encode_partition_values(const PartitionValues& partition) {
  std::string bytes;
  if (!partition.empty()) {
    Json::to_cbor(partition, bytes);
  }
  return bytes;
}

Result<PartitionValues> decode_partition_values(const std::string& bytes) {
  return catch_exceptions(
      [&]() -> Result<PartitionValues> { return bytes.empty() ? Json() : Json::from_cbor(bytes); });
}

Result<std::optional<int>> find_in_file(const arrow::FieldVector& found, const arrow::Field& wanted,
                                        const PartitionValues& partition) {
  const auto first = [&](const auto& matches) -> std::optional<int> {
    const auto position = std::ranges::find_if(found, matches);
    return position == found.end() ? std::nullopt : std::optional(static_cast<int>(position - found.begin()));
  };
  const std::string id = property_of(wanted, kIdKey);
  if (id.empty()) {
    return first([&](const Field& field) { return field->name() == wanted.name(); });
  }
  const std::optional<int> index =
      first([&](const Field& field) { return property_of(*field, kParquetIdKey) == id; });
  if (index || partition.contains(id)) {
    return index;
  }
  const auto lacks_id = [](const Field& field) { return property_of(*field, kParquetIdKey).empty(); };
  const std::string mapping = property_of(wanted, kNamesKey);
  if (mapping.empty() && !found.empty() && std::ranges::all_of(found, lacks_id)) {
    return fail(ErrorKind::failed, "its columns have no field IDs, and the table has no name mapping");
  }
  const Json names = mapping.empty() ? Json::array() : FL_TRY(decode_json(mapping));
  return first([&](const Field& field) {
    return lacks_id(field) && std::ranges::contains(names, Json(field->name()));
  });
}

Result<Scalar> value_of_missing_field(const arrow::Field& wanted, const PartitionValues& partition) {
  const auto constant = partition.find(partition_value_key(wanted));
  return constant != partition.end() ? scalar_of(*constant, wanted.type()) : default_of(wanted);
}

Result<Batch> conform_to_schema(const arrow::RecordBatch& batch, const Schema& wanted,
                                const PartitionValues& partition) {
  return arrow::RecordBatch::Make(wanted, batch.num_rows(),
                                  FL_TRY(conform_fields(batch.schema()->fields(), batch.column_data(),
                                                        batch.num_rows(), wanted->fields(), partition)));
}

}  // namespace feedline::table
