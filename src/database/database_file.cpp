#include "database/database_file.h"

#include <unistd.h>

#include <climits>
#include <cstdio>
#include <filesystem>

#include "base/packing.h"
#include "crypto/hash.h"
#include "database/sqlite_salvage.h"

namespace feedline::database_file {
namespace {

/// The format number is a checksummed row, so that a damaged number is not mistaken for a different
/// release's.
constexpr std::string_view kFormatKey =
    "\xFF"
    "format";

constexpr const char* kPutRow = "REPLACE INTO entries VALUES (?, ?)";
constexpr const char* kEraseRow = "DELETE FROM entries WHERE key = ?";
constexpr const char* kPageCount = "PRAGMA page_count";
constexpr const char* kIntegrityCheck = "PRAGMA integrity_check(1)";

// A power cut may lose commits but leaves the file whole.
constexpr const char* kEnableWal = R"(
  PRAGMA journal_mode = WAL;
  PRAGMA synchronous = NORMAL;
  PRAGMA wal_autocheckpoint = 0)";

/// For a row of up to this size, trying every single-bit flip takes under a millisecond.
constexpr std::size_t kMaxCorrectedBytes = 2048;

std::string replacement_of(const std::string& path) {
  return path + "-new";
}

/// Leaves a transaction open.
Result<> create_table(Sqlite& connection, const Database::Options& options, std::string_view journal_mode) {
  // With auto_vacuum, the file shrinks when rows are erased.
  FL_TRY(connection.script(
      format_text("PRAGMA page_size = {}; PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = {}; BEGIN; "
                  "CREATE TABLE entries (key BLOB PRIMARY KEY, value BLOB){}",
                  kSqlitePageBytes, journal_mode, options.large_values ? "" : " WITHOUT ROWID")));
  return write_row(connection, kFormatKey, pack(options.format));
}

Result<> check_format(const Database::Options& options, std::optional<std::string_view> value) {
  const std::optional<std::uint32_t> format = value ? unpack<std::uint32_t>(*value) : std::nullopt;
  if (!format) {
    return fail(ErrorKind::failed, "it does not say which format it has");
  }
  if (*format > options.format || *format < options.oldest_format.value_or(options.format)) {
    return fail(kOtherFormat,
                "{} has format {}, and this Feedline reads format {}. Upgrade Feedline, or choose another "
                "--cache-dir",
                options.path, *format, options.format);
  }
  return {};
}

Result<> copy_intact_rows(const Database::Options& options, const Cancel& cancel) {
  Sqlite copy = FL_TRY(Sqlite::open(replacement_of(options.path)));
  // The copy needs no rollback protection, since it is installed only once it is complete.
  FL_TRY(create_table(copy, options, "OFF"));
  FL_TRY(salvage_rows(options.path, [&](std::string_view key, std::string_view stored) -> Result<> {
    if (cancel()) {
      return cancelled();
    }
    const auto row = corrected_row(key, stored);
    if (row && row->first == kFormatKey) {
      return check_format(options, row->second);
    }
    return row ? write_row(copy, row->first, row->second) : Result<>();
  }));
  FL_TRY(write_row(copy, kLossKey, ""));
  FL_TRY(copy.script("COMMIT"));
  return copy.script(kEnableWal);
}

}  // namespace

Result<Sqlite> open(const Database::Options& options) {
  Sqlite connection = FL_TRY(Sqlite::open(options.path));
  std::string pages;
  FL_TRY(connection.run(kPageCount, {}, [&](std::string_view count, auto) { pages = count; }));
  if (pages == "0" || pages == "1") {  // The file is new.
    FL_TRY(create_table(connection, options, "WAL"));
    FL_TRY(connection.script("COMMIT"));
  }
  const std::string stored = FL_TRY(stored_row(connection, kFormatKey)).value_or("");
  FL_TRY(check_format(options, checked_value(kFormatKey, stored)));
  FL_TRY(connection.script(kEnableWal));
  return connection;
}

Result<std::optional<Database::RowChange>> format_upgrade(Sqlite& connection,
                                                          const Database::Options& options) {
  const std::string stored = FL_TRY(stored_row(connection, kFormatKey)).value_or("");
  const std::string current = pack(options.format);
  if (checked_value(kFormatKey, stored) == current) {
    return std::nullopt;
  }
  return Database::RowChange(kFormatKey, current);
}

Result<> write_row(Sqlite& connection, std::string_view key, std::optional<std::string_view> value) {
  return value ? connection.run(kPutRow, {key, pack(hash64(*value, hash64(key))).append(*value)})
               : connection.run(kEraseRow, {key});
}

Result<std::optional<std::string>> stored_row(Sqlite& connection, std::string_view key) {
  std::optional<std::string> stored;
  FL_TRY(connection.run(kGetRow, {key}, [&](std::string_view, std::string_view row) { stored = row; }));
  return stored;
}

std::optional<std::string_view> checked_value(std::string_view key, std::string_view stored) {
  const std::optional<std::uint64_t> checksum = unpack<std::uint64_t>(stored);
  return checksum == hash64(stored, hash64(key)) ? std::optional(stored) : std::nullopt;
}

std::optional<Row> corrected_row(std::string_view key, std::string_view stored) {
  if (const std::optional<std::string_view> value = checked_value(key, stored)) {
    return Row(key, *value);
  }
  std::string row = std::string(key).append(stored);
  const std::string_view tried = row;
  for (std::size_t bit = 0; row.size() <= kMaxCorrectedBytes && bit < row.size() * CHAR_BIT; ++bit) {
    char& byte = row[bit / CHAR_BIT];
    const char original = std::exchange(byte, static_cast<char>(byte ^ (1U << (bit % CHAR_BIT))));
    if (const auto value = checked_value(tried.substr(0, key.size()), tried.substr(key.size()))) {
      return Row(row.substr(0, key.size()), *value);
    }
    byte = original;
  }
  return std::nullopt;
}

Result<> check_structure(Sqlite& connection) {
  std::string report;
  FL_TRY(connection.run(kIntegrityCheck, {}, [&](std::string_view line, auto) { report = line; }));
  return report == "ok" ? Result<>() : fail(ErrorKind::failed, "{}", printable(report));
}

Result<> write_replacement(const Database::Options& options, const Cancel& cancel) {
  remove_replacement(options.path);
  std::error_code unknown;
  const std::filesystem::space_info space = std::filesystem::space(options.path, unknown);
  if (!unknown && space.available < disk_bytes_of(options.path)) {
    return fail(ErrorKind::unavailable, "the disk has no room to rebuild it");
  }
  return copy_intact_rows(options, cancel).transform_error([&](Error error) {
    remove_replacement(options.path);
    error.kind = error.kind == kOtherFormat ? kOtherFormat : ErrorKind::unavailable;
    return error;
  });
}

Result<> install_replacement(const std::string& path) {
  // The old log goes first, since SQLite would apply it to the new file.
  ::unlink((path + "-wal").c_str());
  if (std::rename(replacement_of(path).c_str(), path.c_str()) != 0) {
    return fail(ErrorKind::unavailable, "{}", fail_errno("cannot replace it").error().message);
  }
  return {};
}

void remove_replacement(const std::string& path) {
  for (const char* suffix : {"", "-journal", "-wal"}) {
    ::unlink((replacement_of(path) + suffix).c_str());
  }
}

}  // namespace feedline::database_file
