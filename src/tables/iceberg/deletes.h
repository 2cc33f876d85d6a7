// Position deletes, deletion vectors and equality deletes all become a bitmap of deleted rows while a table
// is planned, so decoding only deals with bitmaps.
#pragma once

#include "tables/iceberg/iceberg_manifests.h"

namespace feedline::table::iceberg {

/// Sets `deleted` in each data file. The data files must already have their versions.
Result<> apply_deletes(TableFiles& files, const TableMetadata& metadata, std::vector<ContentFile>& data,
                       const std::vector<ContentFile>& deletes, const Cancel& cancel);

}  // namespace feedline::table::iceberg
