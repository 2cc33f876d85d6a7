#pragma once

#include "tables/columns/selection.h"
#include "tables/encodings/table_json.h"
#include "tables/plan/table_files.h"

namespace feedline::table::iceberg {

/// The data files of a snapshot, oldest first, with their deletes. `folder` is where the table stands.
Result<DiscoveredTable> discover_snapshot(TableFiles& files, const Json& metadata,
                                          const SourceAddress& folder, const LoadRequest& request,
                                          const Cancel& cancel);

/// Where a table stands whose metadata file has this key.
SourceAddress folder_of(const SourceAddress& disk_cache, const std::string& metadata_key,
                        const Json& metadata);

}  // namespace feedline::table::iceberg
