// A table's fields have no dictionary or extension type, and their metadata says how to find them in a file.
// This header has the keys of that metadata, and functions that transform fields.
#pragma once

#include <span>

#include "tables/columns/arrow_types.h"
#include "tables/plan/table_plan.h"

namespace feedline::table {

// Keys of a field's metadata, which no client sees.
/// Iceberg's field ID. Without one, a field is found by name.
inline constexpr std::string_view kIdKey = "feedline:id";
/// Its names in files without IDs, as a JSON array.
inline constexpr std::string_view kNamesKey = "feedline:names";
inline constexpr std::string_view kDefaultKey = "feedline:default";          ///< In Iceberg's JSON form.
inline constexpr std::string_view kUnsupportedKey = "feedline:unsupported";  ///< The type's name.
inline constexpr std::string_view kPartitionKey = "feedline:partition";      ///< Its name in Hive's folders.

/// The value of a key in the field's metadata, or an empty string.
std::string property_of(const arrow::Field& field, std::string_view key);

/// The same kind of nested type, with other children.
Type with_children(const arrow::DataType& type, arrow::FieldVector children);

arrow::FieldVector transform_fields(std::span<const Field> fields, Field (*change)(const Field&));
Field transform_children(const Field& field, Field (*change)(const Field&));

/// Whether the field is a timestamp in that unit, or contains one at any depth.
bool has_timestamps_in(const Field& field, arrow::TimeUnit::type unit);

/// Marks a column whose INT96 values are read in microseconds, and not in nanoseconds.
Field with_int96_in_microseconds(const Field& column);
bool has_int96_in_microseconds(const arrow::Field& column);

/// Replaces an extension type by its storage type, plus the metadata from which a client rebuilds the
/// extension. Replaces a dictionary type by the type of its values.
Field plain_field(const Field& field);

/// The field as clients see it, without Feedline's metadata keys.
Field public_field(const Field& field);

Field without_metadata(const Field& field);

/// Finds the field with exactly that name, or else the only field whose name differs just in letter case.
Result<int> find_field_index(const arrow::FieldVector& fields, const std::string& name);

}  // namespace feedline::table
