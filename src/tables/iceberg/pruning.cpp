#include "tables/iceberg/pruning.h"

#include <arrow/api.h>

#include "base/packing.h"
#include "tables/columns/field_metadata.h"
#include "tables/columns/scalars.h"

namespace feedline::table::iceberg {
namespace {

/// MurmurHash3 for x86, with 32 bits and the seed 0.
std::uint32_t murmur3(std::string_view bytes) {
  const auto scramble = [](std::uint32_t word) { return std::rotl(word * 0xCC9E2D51U, 15) * 0x1B873593U; };
  const auto length = static_cast<std::uint32_t>(bytes.size());
  std::uint32_t hash = 0;
  while (const auto word = unpack<std::uint32_t>(bytes)) {
    hash = (std::rotl(hash ^ scramble(*word), 13) * 5) + 0xE6546B64U;
  }
  std::uint32_t tail = 0;
  bytes.copy(reinterpret_cast<char*>(&tail), bytes.size());
  hash ^= scramble(tail) ^ length;
  hash = (hash ^ (hash >> 16U)) * 0x85EBCA6BU;
  hash = (hash ^ (hash >> 13U)) * 0xC2B2AE35U;
  return hash ^ (hash >> 16U);
}

/// The hash of Iceberg's bucket transform. Returns nothing for the types that are not implemented here.
std::optional<std::uint32_t> bucket_hash(const arrow::Scalar& value) {
  const auto* primitive = dynamic_cast<const arrow::internal::PrimitiveScalarBase*>(&value);
  switch (value.type->id()) {
    case arrow::Type::INT32:
    case arrow::Type::DATE32:
      return murmur3(pack(std::int64_t{*unpack_whole<std::int32_t>(std::string(primitive->view()))}));
    case arrow::Type::INT64:
    case arrow::Type::STRING:
    case arrow::Type::BINARY:
    case arrow::Type::FIXED_SIZE_BINARY:
      return murmur3(primitive->view());
    default:
      return std::nullopt;
  }
}

/// Iceberg's maps with numbers as keys are arrays of pairs in Avro. Null if there is no such entry.
Json statistic(const Json& file, const char* name, const std::string& id) {
  for (const Json& entry : field_of(file, name)) {
    if (entry.at("key").dump() == id) {
      return entry.at("value");
    }
  }
  return {};
}

}  // namespace

ColumnBounds bounds_in(const Json& file, const PartitionSpec& spec, const arrow::Field& column) {
  const std::string id = property_of(column, kIdKey);
  // Iceberg's Java library orders UUIDs as two signed numbers, and other writers order them as bytes.
  const bool is_uuid = property_of(column, "ARROW:extension:name") == "arrow.uuid";
  const auto bound = [&](const char* name) -> Scalar {
    const Json bytes = statistic(file, name, id);
    return bytes.is_binary() && !is_uuid ? scalar_of(bytes, column.type()).value_or(nullptr) : nullptr;
  };
  const Json nulls = statistic(file, "null_value_counts", id);
  ColumnBounds bounds{
      .min = bound("lower_bounds"), .max = bound("upper_bounds"), .may_have_nulls = nulls != 0};
  bounds.may_have_values = nulls != file.at("record_count") || bounds.min || bounds.max;
  for (std::size_t index = 0; index < spec.size(); ++index) {
    if (spec[index].source != id) {
      continue;
    }
    const std::string_view transform = spec[index].transform;
    const Json& value = file.at("partition").at(index);
    if (transform == "identity") {
      return scalar_of(value, column.type()).transform(ColumnBounds::of_constant).value_or(bounds);
    }
    const auto buckets = parse_number<std::uint32_t>(trim(transform, "bucket[]")).value_or(0);
    if (transform.starts_with("bucket[") && buckets > 0 && value.is_number_integer()) {
      bounds.may_contain = [buckets, file_bucket = value.get<std::uint32_t>()](const arrow::Scalar& wanted) {
        const std::optional<std::uint32_t> hash = bucket_hash(wanted);
        return !hash || (*hash & INT32_MAX) % buckets == file_bucket;
      };
    }
  }
  return bounds;
}

}  // namespace feedline::table::iceberg
