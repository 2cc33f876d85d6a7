#pragma once

#include "tables/columns/filter.h"
#include "tables/iceberg/iceberg_metadata.h"
#include "tables/iceberg/path_resolver.h"

namespace feedline::table::iceberg {

/// A live file of a snapshot.
struct ContentFile {
  enum class Role : std::uint8_t { data, position_deletes, equality_deletes, deletion_vector };

  Role role = Role::data;
  std::string path;  ///< As it is recorded, but bare.
  DataFile data;     ///< With no version yet.
  std::uint64_t rows = 0;
  std::int64_t sequence = 0;
  std::string partition;  ///< Equal for the same spec and values. Empty if the spec has no partitions.
  std::vector<int> equality_ids;
  std::string referenced;  ///< The bare path of the one file that the deletes are for, if they say.
  ByteRange vector;
};

/// Leaves out the data files that the filter rules out.
Result<std::vector<ContentFile>> read_manifests(TableFiles& files, const TableMetadata& metadata,
                                                const PathResolver& paths, const Filter& filter,
                                                const Cancel& cancel);

}  // namespace feedline::table::iceberg
