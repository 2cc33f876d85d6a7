// The files in a folder of Parquet that are not read as Parquet.
#pragma once

#include "tables/columns/arrow_types.h"
#include "tables/plan/table_files.h"

namespace feedline::table {

enum class FileRole : std::uint8_t {
  data,       ///< It has to be Parquet.
  ambiguous,  ///< It is JSON or text, which may be a note or may hold rows.
  hidden,     ///< It is Parquet under a name that Hadoop's convention hides, as unfinished output is.
  ignored,    ///< It holds no rows.
};

/// `path` is relative to the table's folder.
Result<FileRole> role_of_path(std::string_view path);

/// Fails if an `unclear` file evidently holds rows of a table with these columns.
Result<> check_holds_no_rows(TableFiles& files, const TableFile& file, const arrow::Schema& columns,
                             const Cancel& cancel);

/// A line that tells the user which files were not read. There is at least one.
std::string describe_skipped(const TableFiles& files, std::vector<TableFile> skipped);

}  // namespace feedline::table
