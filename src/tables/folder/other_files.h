// Classifies the files in a table's folder, and checks that skipping the others loses no rows.
#pragma once

#include "tables/columns/arrow_types.h"
#include "tables/plan/table_files.h"

namespace feedline::table {

enum class FileRole : std::uint8_t {
  data,         ///< Must be Parquet, Arrow or JSON Lines.
  ambiguous,    ///< JSON or text, which may be documentation or may hold rows.
  hidden,       ///< Rows under a name that a convention hides, such as Hadoop's unfinished output.
  saved_state,  ///< It may list the files of a dataset that `datasets` has saved.
  ignored,      ///< Holds no rows.
};

/// `path` is relative to the table's folder.
Result<FileRole> role_of_path(std::string_view path);

/// Whether an `ambiguous` file is JSON with several records, or has the name of a writer's output.
Result<bool> has_json_records(TableFiles& files, const TableFile& file, const Cancel& cancel);

/// Fails if an `ambiguous` file evidently holds rows of a table with these columns.
Result<> check_holds_no_rows(TableFiles& files, const TableFile& file, const arrow::Schema& columns,
                             FileFormat format, const Cancel& cancel);

/// A message that tells the user which files were not read. `skipped` must not be empty.
std::string describe_skipped(const TableFiles& files, std::vector<TableFile> skipped);

}  // namespace feedline::table
