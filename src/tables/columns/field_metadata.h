// A table's fields. They have no dictionary or extension type, and their metadata says how to find them in a
// file.
#pragma once

#include <functional>

#include "tables/columns/arrow_types.h"
#include "tables/plan/table_plan.h"

namespace feedline::table {

// Keys of a field's metadata, which no client sees.
inline constexpr std::string_view kIdKey = "feedline:id";  ///< Without it, a field is found by its name.
inline constexpr std::string_view kNamesKey = "feedline:names";  ///< In files that have no IDs. A JSON array.
inline constexpr std::string_view kDefaultKey = "feedline:default";          ///< As Iceberg's JSON.
inline constexpr std::string_view kUnsupportedKey = "feedline:unsupported";  ///< The type's name.
inline constexpr std::string_view kPartitionKey = "feedline:partition";      ///< Its name in Hive's folders.

/// Empty if it has none.
std::string property_of(const arrow::Field& field, std::string_view key);

/// The same kind of nested type, with other children.
Type with_children(const arrow::DataType& type, arrow::FieldVector children);

Field transform_children(const Field& field, Field (*change)(const Field&));

/// Whether it is such a timestamp, or holds one at any depth.
bool has_timestamps_in(const Field& field, arrow::TimeUnit::type unit);

/// Marks a column whose INT96 values are read in microseconds, and not in nanoseconds.
Field with_int96_in_microseconds(const Field& column);
bool has_int96_in_microseconds(const arrow::Field& column);

/// An extension becomes its storage and the metadata from which a client makes it again. A dictionary becomes
/// its values.
Field plain_field(const Field& field);

/// Without the keys above.
Field public_field(const Field& field);

/// With no metadata.
Field without_metadata(const Field& field);

/// The name as it is written, or else the only one that differs from it in letter case.
Result<int> find_field_index(const arrow::FieldVector& fields, const std::string& name);

}  // namespace feedline::table
