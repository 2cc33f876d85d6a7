#include "tables/iceberg/iceberg_schema.h"

#include <arrow/api.h>

#include "tables/columns/field_metadata.h"

namespace feedline::table::iceberg {
namespace {

constexpr int kUuidBytes = 16;

/// Null if the type is not supported.
Result<Type> atomic_type(const std::string& name) {
  using enum arrow::TimeUnit::type;
  static const std::map<std::string, Type> simple{{"unknown", arrow::null()},
                                                  {"boolean", arrow::boolean()},
                                                  {"int", arrow::int32()},
                                                  {"long", arrow::int64()},
                                                  {"float", arrow::float32()},
                                                  {"double", arrow::float64()},
                                                  {"date", arrow::date32()},
                                                  {"time", arrow::time64(MICRO)},
                                                  {"timestamp", arrow::timestamp(MICRO)},
                                                  {"timestamptz", arrow::timestamp(MICRO, "UTC")},
                                                  {"timestamp_ns", arrow::timestamp(NANO)},
                                                  {"timestamptz_ns", arrow::timestamp(NANO, "UTC")},
                                                  {"string", arrow::utf8()},
                                                  {"uuid", arrow::fixed_size_binary(kUuidBytes)},
                                                  {"binary", arrow::binary()}};
  if (const auto found = simple.find(name); found != simple.end()) {
    return found->second;
  }
  const std::size_t bracket = std::min(name.find_first_of("(["), name.size());
  const std::vector<std::string_view> numbers =
      split(trim(std::string_view(name).substr(bracket), "()[] "), ',');
  const auto number = [&](std::size_t index) { return parse_number<int>(trim(numbers[index])).value_or(-1); };
  if (name.starts_with("decimal") && numbers.size() == 2) {
    return from_arrow(arrow::Decimal128Type::Make(number(0), number(1)));
  }
  if (name.starts_with("fixed") && numbers.size() == 1) {
    return from_arrow(arrow::FixedSizeBinaryType::Make(number(0)));
  }
  return nullptr;
}

/// `field` has the members of a struct's field.
Result<Field> convert_field(const Json& field, const Json& mapping) {
  const auto metadata = std::make_shared<arrow::KeyValueMetadata>();
  const auto add_metadata = [&](std::string_view key, std::string value) {
    metadata->Append(std::string(key), std::move(value));
  };
  add_metadata(kIdKey, std::to_string(field.at("id").get<int>()));
  if (const Json& value = field_of(field, "initial-default"); !value.is_null()) {
    add_metadata(kDefaultKey, value.dump());
  }
  Json inner;
  if (!mapping.is_null()) {
    const auto entry =
        std::ranges::find(mapping, field["id"], [](const Json& one) { return field_of(one, "field-id"); });
    add_metadata(kNamesKey, entry == mapping.end() ? "[]" : entry->at("names").dump());
    const bool has_fields = entry != mapping.end() && !field_of(*entry, "fields").is_null();
    inner = has_fields ? entry->at("fields") : Json::array();
  }

  const Json& type = field.at("type");
  const std::string kind = type.is_string() ? type.get<std::string>() : json_string(type, "type");
  const auto part = [&](const std::string& name) {
    return convert_field({{"name", name},
                          {"id", type.at(name + "-id")},
                          {"type", type.at(name)},
                          {"required", type.value(name + "-required", name == "key")}},
                         inner);
  };
  Type made;
  if (kind == "struct") {
    made = arrow::struct_(FL_TRY(fields_of(type, inner)));
  } else if (kind == "list") {
    made = arrow::list(FL_TRY(part("element")));
  } else if (kind == "map") {
    const Field key = FL_TRY(part("key"));
    made = std::make_shared<arrow::MapType>(key->WithNullable(false), FL_TRY(part("value")));
  } else if (made = FL_TRY(atomic_type(kind)); !made) {
    add_metadata(kUnsupportedKey, kind.empty() ? "none" : kind);
    made = arrow::null();
  } else if (kind == "uuid") {
    add_metadata("ARROW:extension:name", "arrow.uuid");
    add_metadata("ARROW:extension:metadata", "");
  }
  return arrow::field(field.at("name"), made,
                      !field.value("required", false) || made->id() == arrow::Type::NA, metadata);
}

}  // namespace

Result<arrow::FieldVector> fields_of(const Json& type, const Json& mapping) {
  arrow::FieldVector fields;
  for (const Json& field : type.at("fields")) {
    fields.push_back(FL_TRY(convert_field(field, mapping)));
  }
  return fields;
}

}  // namespace feedline::table::iceberg
