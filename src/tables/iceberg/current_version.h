// Which metadata file of an Iceberg table's folder is the current one.
//
// A file system table names its versions vN.metadata.json, and commits by creating that file. So the listing
// shows the current version, and version-hint.text is only the place to start looking.
//
// A catalog's table names them N-UUID.metadata.json, and commits by a change in the catalog. The folder also
// holds the files of commits that failed, and of tables that were dropped. Its highest version is taken only
// if no other file competes with it.
#pragma once

#include "tables/encodings/table_json.h"
#include "tables/plan/table_files.h"

namespace feedline::table::iceberg {

struct CurrentVersion {
  std::string key;
  Json metadata;
  bool is_inferred = false;  ///< The folder suggests this version, but only a REST catalog can confirm it.
};

/// Returns nothing unless the address is the folder of an Iceberg table, or of its metadata. If the folder
/// doesn't determine the version, the error names the candidates.
Result<std::optional<CurrentVersion>> find_current_version(TableFiles& files, const Cancel& cancel);

}  // namespace feedline::table::iceberg
