// Reads the rows of a damaged SQLite file without SQLite, by the format in
// https://sqlite.org/fileformat2.html.
//
// SQLite reaches a row through the file's header, its schema and each page above the row, and it ignores its
// write-ahead log from the first bad frame on. Here every page is read by itself, so damage costs only the
// rows of the page that it hit. Rows may be damaged, so the caller needs checksums of its own.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "base/result.h"

namespace feedline {

/// SQLite's default. The header's own value is not used, since it may be what is damaged.
inline constexpr std::size_t kSqlitePageBytes = 4096;

/// Whether SQLite would silently drop commits from the database's write-ahead log.
bool has_damaged_log(const std::string& path);

/// An error ends the salvage.
using SalvagedRowSink = std::function<Result<>(std::string_view first, std::string_view second)>;

/// Gives `sink` each row of two blobs that it finds, in no order. Nothing may write to the database
/// meanwhile.
Result<> salvage_rows(const std::string& path, const SalvagedRowSink& sink);

}  // namespace feedline
