#include "tables/columns/scalars.h"

#include <arrow/api.h>

#include "base/packing.h"
#include "tables/columns/field_metadata.h"

namespace feedline::table {
namespace {

constexpr std::int64_t kSecondsPerDay = 86'400;

std::unexpected<Error> no_value_of(const Type& type) {
  return fail(ErrorKind::failed, "it is no value of the type {}", type->ToString());
}

Result<Scalar> scalar_from_bytes(const std::string& bytes, const Type& type) {
  const arrow::Type::type id = type->id();
  if (arrow::is_base_binary_like(id) || id == arrow::Type::FIXED_SIZE_BINARY) {
    return from_arrow(arrow::MakeScalar(type, arrow::Buffer::FromString(bytes)));
  }
  if (id == arrow::Type::DECIMAL128) {
    return from_arrow(arrow::MakeScalar(
        type, FL_TRY(from_arrow(arrow::Decimal128::FromBigEndian(
                  reinterpret_cast<const std::uint8_t*>(bytes.data()), static_cast<int>(bytes.size()))))));
  }
  if (id == arrow::Type::BOOL && bytes.size() == 1) {
    return arrow::MakeScalar(bytes[0] != 0);
  }
  // Four bytes may be from before the column was promoted.
  const std::optional<std::int32_t> narrow = unpack_whole<std::int32_t>(bytes);
  const std::optional<std::int64_t> wide = unpack_whole<std::int64_t>(bytes);
  if (!narrow && !wide) {
    return no_value_of(type);
  }
  if (arrow::is_floating(id)) {
    return from_arrow(
        arrow::MakeScalar(type, narrow ? std::bit_cast<float>(*narrow) : std::bit_cast<double>(*wide)));
  }
  if (narrow && id == arrow::Type::TIMESTAMP) {
    return from_arrow(arrow::TimestampScalar(*narrow * kSecondsPerDay, arrow::TimeUnit::SECOND).CastTo(type));
  }
  return from_arrow(arrow::MakeScalar(type, narrow ? std::int64_t{*narrow} : *wide));
}

Result<Scalar> scalar_from_text(std::string text, const Type& type) {
  if (type->id() == arrow::Type::BINARY || type->id() == arrow::Type::FIXED_SIZE_BINARY) {
    std::erase(text, '-');
    std::string bytes;
    for (std::size_t at = 0; at < text.size(); at += 2) {
      const auto byte = parse_number<std::uint8_t>(text.substr(at, 2), 16);
      if (!byte) {
        return no_value_of(type);
      }
      bytes += static_cast<char>(*byte);
    }
    return scalar_from_bytes(bytes, type);
  }
  if (const auto* decimal = dynamic_cast<const arrow::Decimal128Type*>(type.get())) {
    arrow::Decimal128 value;
    int precision = 0;
    int scale = 0;
    FL_TRY(from_arrow(arrow::Decimal128::FromString(text, &value, &precision, &scale)));
    if (precision > arrow::Decimal128::kMaxPrecision || scale > arrow::Decimal128::kMaxScale) {
      return no_value_of(type);
    }
    value = FL_TRY(from_arrow(value.Rescale(scale, decimal->scale())));
    return value.FitsInPrecision(decimal->precision()) ? from_arrow(arrow::MakeScalar(type, value))
                                                       : no_value_of(type);
  }
  return from_arrow(arrow::Scalar::Parse(type, text));
}

Result<Array> array_of(const Json& values, const Type& type) {
  const auto builder = FL_TRY(from_arrow(arrow::MakeBuilder(type)));
  for (const Json& value : values) {
    FL_TRY(from_arrow(builder->AppendScalar(*FL_TRY(scalar_of(value, type)))));
  }
  return from_arrow(builder->Finish());
}

Result<Scalar> nested_scalar(const Json& value, const Type& type) {
  if (type->id() == arrow::Type::STRUCT) {
    arrow::ScalarVector parts;
    for (const Field& field : type->fields()) {
      const std::string id = property_of(*field, kIdKey);
      parts.push_back(FL_TRY(value.contains(id) ? scalar_of(value[id], field->type()) : default_of(*field)));
    }
    return std::make_shared<arrow::StructScalar>(std::move(parts), type);
  }
  const Type& item = type->field(0)->type();
  if (type->id() != arrow::Type::MAP) {
    return from_arrow(arrow::MakeScalar(type, FL_TRY(array_of(value, item))));
  }
  const Array keys = FL_TRY(array_of(field_of(value, "keys"), item->field(0)->type()));
  const Array values = FL_TRY(array_of(field_of(value, "values"), item->field(1)->type()));
  return std::make_shared<arrow::MapScalar>(
      FL_TRY(from_arrow(arrow::StructArray::Make({keys, values}, item->fields()))), type);
}

}  // namespace

Result<Scalar> scalar_of(const Json& value, const Type& type) {
  if (value.is_null()) {
    return arrow::MakeNullScalar(type);
  }
  if (type->num_fields() > 0) {
    return nested_scalar(value, type);
  }
  if (value.is_binary()) {
    return scalar_from_bytes({value.get_binary().begin(), value.get_binary().end()}, type);
  }
  if (value.is_string()) {
    return scalar_from_text(value.get<std::string>(), type);
  }
  if (value.is_structured() || type->id() == arrow::Type::DECIMAL128) {
    return no_value_of(type);
  }
  if (value.is_boolean()) {
    return from_arrow(arrow::MakeScalar(type, value.get<bool>()));
  }
  return from_arrow(arrow::is_floating(type->id()) ? arrow::MakeScalar(type, value.get<double>())
                                                   : arrow::MakeScalar(type, value.get<std::int64_t>()));
}

Result<Scalar> default_of(const arrow::Field& field) {
  const std::string text = property_of(field, kDefaultKey);
  return scalar_of(text.empty() ? Json() : FL_TRY(decode_json(text)), field.type());
}

}  // namespace feedline::table
