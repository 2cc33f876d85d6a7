#include "database/sqlite.h"

#include <sqlite3.h>

namespace feedline {

namespace {

/// Only one process opens the file. With this VFS its connections lock in memory, so a read makes no system
/// call to take a lock.
constexpr const char* kVfsName = "unix-excl";

constexpr int kBusyMilliseconds = 2000;

std::string_view column(sqlite3_stmt* statement, int index) {
  const auto* bytes = static_cast<const char*>(sqlite3_column_blob(statement, index));
  return {bytes, static_cast<std::size_t>(sqlite3_column_bytes(statement, index))};
}

}  // namespace

void Sqlite::Close::operator()(sqlite3* connection) const {
  sqlite3_close_v2(connection);
}

void Sqlite::Close::operator()(sqlite3_stmt* statement) const {
  sqlite3_finalize(statement);
}

Result<Sqlite> Sqlite::open(const std::string& path) {
  // To count its memory, SQLite would take a process-wide mutex for each allocation.
  [[maybe_unused]] static const int configured = sqlite3_config(SQLITE_CONFIG_MEMSTATUS, 0);
  sqlite3* connection = nullptr;
  const int code = sqlite3_open_v2(
      path.c_str(), &connection, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE | SQLITE_OPEN_NOMUTEX, kVfsName);
  Sqlite sqlite;
  sqlite.connection_.reset(connection);
  FL_TRY(sqlite.to_result(code));
  sqlite3_busy_timeout(connection, kBusyMilliseconds);
  return sqlite;
}

Result<> Sqlite::script(const std::string& sql) {
  return to_result(sqlite3_exec(connection_.get(), sql.c_str(), nullptr, nullptr, nullptr));
}

Result<> Sqlite::run(const char* sql, std::initializer_list<std::string_view> parameters,
                     const RowVisitor& visit) {
  auto& statement = statements_[sql];
  if (!statement) {
    FL_TRY(to_result(sqlite3_prepare_v2(connection_.get(), sql, -1, std::out_ptr(statement), nullptr)));
  }
  int index = 0;
  for (const std::string_view parameter : parameters) {
    // A null pointer would bind NULL, not an empty blob.
    sqlite3_bind_blob64(statement.get(), ++index, parameter.empty() ? "" : parameter.data(), parameter.size(),
                        SQLITE_STATIC);
  }
  int code = sqlite3_step(statement.get());
  for (; code == SQLITE_ROW; code = sqlite3_step(statement.get())) {
    visit(column(statement.get(), 0), column(statement.get(), 1));
  }
  Result<> result = to_result(code);
  sqlite3_reset(statement.get());
  return result;
}

Result<> Sqlite::to_result(int code) const {
  if (code == SQLITE_OK || code == SQLITE_DONE) {
    return {};
  }
  const bool is_transient = code == SQLITE_FULL || code == SQLITE_BUSY || code == SQLITE_IOERR ||
                            code == SQLITE_CANTOPEN || code == SQLITE_NOMEM;
  return fail(is_transient ? ErrorKind::unavailable : ErrorKind::failed, "{}",
              sqlite3_errmsg(connection_.get()));
}

}  // namespace feedline
