// Many Parquet files belong to a table whose log or metadata says which of them count. Such a folder also
// holds files that were removed, replaced or never committed, so it can't be read as plain Parquet.
#pragma once

#include <set>

#include "tables/plan/table_files.h"

namespace feedline::table {

/// Refuses the files of Delta Lake, Hudi, Iceberg, Paimon, DuckLake and transactional Hive tables. It follows
/// the log of Spark's streaming sink. It is for one thread.
class TableFormatDetector {
 public:
  /// `files` and `cancel` must outlive it.
  TableFormatDetector(TableFiles& files, const Cancel& cancel) : files_(files), cancel_(cancel) {}

  /// Looks for a log in the address's folder and in each folder above it, as far as those may be listed.
  Result<> inspect_parent_folders();

  /// Takes note of a key in the address's bucket, and fails if it shows a table of those that are refused.
  Result<> inspect(std::string_view key);

  /// Removes and returns the files that a streaming sink has not committed. It comes last.
  Result<std::vector<TableFile>> take_uncommitted(std::vector<DataFile>& data);

 private:
  Result<std::set<std::string, std::less<>>> committed_names(const std::string& sink);

  TableFiles& files_;
  const Cancel& cancel_;
  std::set<std::string> sinks_;  // Their folders, as prefixes.
};

}  // namespace feedline::table
