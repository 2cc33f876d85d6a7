// Many Parquet files belong to a table whose log or metadata says which of them count. Such a folder also
// holds files that were removed, replaced or never committed, so it can't be read as plain Parquet.
#pragma once

#include <set>

#include "tables/plan/table_files.h"

namespace feedline::table {

/// Rejects the files of Delta Lake, Hudi, Iceberg, Paimon, DuckLake and transactional Hive tables. For
/// Spark's streaming sink, it reads the log to find the committed files. Not thread-safe.
class TableFormatDetector {
 public:
  /// `files` and `cancel` must outlive it.
  TableFormatDetector(TableFiles& files, const Cancel& cancel) : files_(files), cancel_(cancel) {}

  /// Looks for a log in the address's folder and in each folder above it, as far as those may be listed.
  Result<> inspect_parent_folders();

  /// Examines a key in the address's bucket, and fails if the key reveals one of the rejected table formats.
  Result<> inspect(std::string_view key);

  /// Removes and returns the files that a streaming sink has not committed. Call it after the last `inspect`.
  Result<std::vector<TableFile>> take_uncommitted(std::vector<DataFile>& data);

 private:
  Result<std::set<std::string, std::less<>>> committed_names(const std::string& sink);

  TableFiles& files_;
  const Cancel& cancel_;
  std::set<std::string> sinks_;  // The folders of streaming sinks, as prefixes.
};

}  // namespace feedline::table
