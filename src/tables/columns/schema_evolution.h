// Converts the columns of one file to those of its table, in which columns may have been renamed, reordered,
// widened or added since the file was written.
#pragma once

#include "tables/columns/arrow_types.h"
#include "tables/encodings/table_json.h"

namespace feedline::table {

/// The values that a file's partition gives to columns that the file lacks. It is a JSON object, keyed by
/// `partition_value_key`.
using PartitionValues = Json;

std::string partition_value_key(const arrow::Field& field);
std::string encode_partition_values(const PartitionValues& partition);
Result<PartitionValues> decode_partition_values(const std::string& bytes);

/// The index of the table's field `wanted` among the file's fields `found`, or nothing if the file lacks it.
Result<std::optional<int>> find_in_file(const arrow::FieldVector& found, const arrow::Field& wanted,
                                        const PartitionValues& partition);

/// The value of a field that the file lacks: its partition value, or else its default.
Result<Scalar> value_of_missing_field(const arrow::Field& wanted, const PartitionValues& partition);

Result<Batch> conform_to_schema(const arrow::RecordBatch& batch, const Schema& wanted,
                                const PartitionValues& partition);

}  // namespace feedline::table
