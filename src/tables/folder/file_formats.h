#pragma once

#include "tables/readers/segmented_file.h"

namespace feedline::table {

/// Tells a file's format by its name, or else by its bytes. For a format that no table can have, the error
/// names it, and says how to convert it.
Result<FileFormat> format_of(TableFiles& files, const TableFile& file, const Cancel& cancel);

std::string_view name_of(FileFormat format);

/// Returns the file's own schema, and fills `data.segments` if its format has them. `data.format` must be
/// set.
Result<Schema> inspect_data_file(TableFiles& files, DataFile& data, const Cancel& cancel);

/// The arguments must outlive the result.
Result<std::unique_ptr<DataFileReader>> open_data_file(TableFiles& files, const DataFile& data,
                                                       const Cancel& cancel);

}  // namespace feedline::table
