// This folder reads Apache Iceberg tables. It finds the current metadata, in the table's folder or through a
// REST catalog, and then follows the manifests to the snapshot's data files and their deleted rows.
#pragma once

#include "tables/columns/selection.h"
#include "tables/encodings/table_json.h"
#include "tables/plan/table_files.h"

namespace feedline::table::iceberg {

/// Finds the data files of a snapshot, oldest first, with their deleted rows. `folder` is the table's present
/// address. Throws if the JSON is malformed.
Result<DiscoveredTable> discover_snapshot(TableFiles& files, const Json& metadata,
                                          const SourceAddress& folder, const LoadRequest& request,
                                          const Cancel& cancel);

/// The address of the table whose metadata file has this key.
SourceAddress folder_of(const SourceAddress& address, const std::string& metadata_key, const Json& metadata);

}  // namespace feedline::table::iceberg
