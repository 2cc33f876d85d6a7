// All three kinds of deletes become positions while a table is planned, so decoding knows only those.
#pragma once

#include "tables/iceberg/iceberg_manifests.h"

namespace feedline::table::iceberg {

/// Sets `deleted` in each of the data files, which have their versions.
Result<> apply_deletes(TableFiles& files, const TableMetadata& metadata, std::vector<ContentFile>& data,
                       const std::vector<ContentFile>& deletes, const Cancel& cancel);

}  // namespace feedline::table::iceberg
