// Turns the columns of one file into those of its table, which may have been renamed, reordered, widened or
// added since.
#pragma once

#include "tables/columns/arrow_types.h"
#include "tables/encodings/table_json.h"

namespace feedline::table {

/// The values that a file's partition gives to columns that the file lacks: an object, by `constant_key`.
using PartitionValues = Json;

std::string partition_value_key(const arrow::Field& field);
std::string encode_partition_values(const PartitionValues& partition_values);
Result<PartitionValues> decode_partition_values(const std::string& bytes);

/// Where among a file's fields the table's field is, if it is there.
Result<std::optional<int>> find_in_file(const arrow::FieldVector& found, const arrow::Field& wanted,
                                        const PartitionValues& partition_values);

/// The value of a field that is not.
Result<Scalar> value_of_missing_field(const arrow::Field& wanted, const PartitionValues& partition_values);

Result<Batch> conform_to_schema(const arrow::RecordBatch& batch, const Schema& wanted,
                                const PartitionValues& partition_values);

}  // namespace feedline::table
