// Classifies the files in a folder of Parquet files, and checks that skipping the others loses no rows.
#pragma once

#include "tables/columns/arrow_types.h"
#include "tables/plan/table_files.h"

namespace feedline::table {

enum class FileRole : std::uint8_t {
  data,       ///< Must be Parquet.
  ambiguous,  ///< JSON or text, which may be documentation or may hold rows.
  hidden,     ///< Parquet under a name that Hadoop's convention hides, such as unfinished output.
  ignored,    ///< Holds no rows.
};

/// `path` is relative to the table's folder.
Result<FileRole> role_of_path(std::string_view path);

/// Fails if an `ambiguous` file evidently holds rows of a table with these columns.
Result<> check_holds_no_rows(TableFiles& files, const TableFile& file, const arrow::Schema& columns,
                             const Cancel& cancel);

/// A message that tells the user which files were not read. `skipped` must not be empty.
std::string describe_skipped(const TableFiles& files, std::vector<TableFile> skipped);

}  // namespace feedline::table
