#pragma once

#include "tables/columns/filter.h"
#include "tables/iceberg/iceberg_metadata.h"
#include "tables/iceberg/path_resolver.h"

namespace feedline::table::iceberg {

/// A data file or delete file that is live in a snapshot.
struct ContentFile {
  enum class Role : std::uint8_t { data, position_deletes, equality_deletes, deletion_vector };

  Role role = Role::data;
  std::string path;  ///< The `bare_path` of the recorded location.
  DataFile data;     ///< Its version is not yet known.
  std::uint64_t rows = 0;
  std::int64_t sequence = 0;
  std::string partition;  ///< Equal for the same spec and values. Empty if the spec has no partitions.
  std::vector<int> equality_ids;
  std::string referenced;  ///< The bare path of the only data file that the deletes apply to, if known.
  ByteRange vector;
};

/// Lists the snapshot's files, except the data files that the filter rules out.
Result<std::vector<ContentFile>> read_manifests(TableFiles& files, const TableMetadata& metadata,
                                                const PathResolver& paths, const Filter& filter,
                                                const Cancel& cancel);

}  // namespace feedline::table::iceberg
