#pragma once

#include "sources/address/address_fields.h"
#include "tables/request/table_request.h"

namespace feedline::table {

FL_FIELDS(TableFile, bucket, key, version, size)
FL_FIELDS(CatalogTable, url, warehouse, name)
FL_FIELDS(TableAccess, address, caller, catalog)
FL_FIELDS(LoadRequest, name, access, columns, filter, snapshot, pinned_until)
FL_FIELDS(TableSummary, name, plan, version, source, columns, filter, snapshot, rows, bytes, members,
          pinned_until)

}  // namespace feedline::table
