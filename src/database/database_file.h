// The file of a Database: its table, the checksums of its rows, and how it is made, checked and rebuilt.
//
// As with Sqlite, `unavailable` is a transient error and `failed` means damage.
#pragma once

#include "base/cancel.h"
#include "database/database.h"

namespace feedline::database_file {

/// The kind of error for a file that a different release has written.
inline constexpr ErrorKind kOtherFormat = ErrorKind::out_of_range;

/// The file has this row while its losses have not been acknowledged.
inline constexpr std::string_view kLossKey =
    "\xFF"
    "lost";

/// A connection that may write. It makes the file if there is none, and otherwise needs no free disk space.
Result<Sqlite> open(const Database::Options& options);

/// The change that gives a file of an older format the current one. Nothing if it has that.
Result<std::optional<Database::RowChange>> format_upgrade(Sqlite& connection,
                                                          const Database::Options& options);

/// With no value, the row is erased.
Result<> write_row(Sqlite& connection, std::string_view key, std::optional<std::string_view> value);

/// A row's checksum and value, unchecked. Nothing if there is no such row.
Result<std::optional<std::string>> stored_row(Sqlite& connection, std::string_view key);
inline constexpr const char* kGetRow = "SELECT key, value FROM entries WHERE key = ?";

/// The value of a stored row, unless its checksum is wrong.
std::optional<std::string_view> checked_value(std::string_view key, std::string_view stored);

using Row = std::pair<std::string, std::string>;  // A key and its value.

/// A row that is intact, or that becomes so when one bit is flipped back.
std::optional<Row> corrected_row(std::string_view key, std::string_view stored);

/// Reads the whole file, and finds damage that would hide rows without causing an error.
Result<> check_structure(Sqlite& connection);

/// Copies the intact rows to a new file beside the damaged one. It never fails as `failed`.
Result<> write_replacement(const Database::Options& options, const Cancel& cancel);

/// Renames the new file over the damaged one, to which no connection may be open.
Result<> install_replacement(const std::string& path);
void remove_replacement(const std::string& path);

}  // namespace feedline::database_file
