#pragma once

#include "tables/columns/arrow_types.h"
#include "tables/encodings/table_json.h"
#include "tables/plan/table_files.h"

namespace feedline::table::iceberg {

struct PartitionField {
  std::string source;  ///< The ID of a field, as under kIdKey.
  std::string transform;
};

using PartitionSpec = std::vector<PartitionField>;

/// What a metadata file says of one snapshot.
struct TableMetadata {
  std::string location;
  std::optional<std::int64_t> snapshot;  ///< None for an empty table.
  std::string manifest_list;
  std::vector<std::string> manifests;  ///< In version 1 these may stand in place of the list.
  /// The snapshot's schema comes first. The others supply fields that were dropped.
  std::vector<arrow::FieldVector> schemas;
  std::map<int, PartitionSpec> specs;
};

/// A `wanted` snapshot is read with the schema that it was written with. Throws if the JSON is malformed.
Result<TableMetadata> parse_metadata(const Json& metadata, std::optional<std::int64_t> wanted);

bool is_metadata_file(TableFiles& files, const std::string& key, const Cancel& cancel);

// A metadata file may be compressed.
Result<Json> decode_metadata(std::string_view bytes);
Result<Json> read_metadata(TableFiles& files, const std::string& key, const Cancel& cancel);

}  // namespace feedline::table::iceberg
