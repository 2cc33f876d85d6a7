#pragma once

#include "tables/folder/glob.h"
#include "tables/plan/table_files.h"

namespace feedline::table {

struct FolderContents {
  std::vector<DataFile> data;  ///< In the order of their keys. Never empty.
  std::vector<TableFile> ambiguous;
  std::vector<TableFile> skipped;
};

/// Sorts the files beneath the address, or those of them that match `glob`, by whether they hold the table's
/// rows.
Result<FolderContents> list_contents(TableFiles& files, const std::optional<Glob>& glob,
                                     const Cancel& cancel);

}  // namespace feedline::table
