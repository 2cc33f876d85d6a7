#pragma once

#include "tables/encodings/table_json.h"
#include "tables/request/table_request.h"

namespace feedline::table::iceberg {

struct CatalogResponse {
  Json metadata;
  SourceAddress folder;
  Caller caller;  ///< With the credentials that the catalog vends in place of the user's own.
};

/// Loads a table from a REST catalog. The caller's environment has the catalog's token, or an OAuth client.
Result<CatalogResponse> load_from_catalog(const CatalogTable& table, const Caller& caller,
                                          const Cancel& cancel);

}  // namespace feedline::table::iceberg
