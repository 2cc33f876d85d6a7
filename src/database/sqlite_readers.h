#pragma once

#include <deque>
#include <optional>

#include "base/mutex.h"
#include "database/sqlite.h"

namespace feedline {

/// Several connections that read one SQLite file, so that threads don't wait for each other's I/O.
/// Thread-safe.
///
/// SQLite takes a process-wide mutex whenever a transaction begins. So each connection stays in one
/// transaction, and reads from its snapshot, until the writer calls `end_snapshots`.
class SqliteReaders {
  struct Reader {
    Mutex mutex;  // Guards the other fields. The analysis can't follow a lock that a Lease holds.
    std::optional<Sqlite> connection;
    bool has_snapshot = false;
  };

 public:
  /// The sole use of one connection. `end_snapshots` waits for it.
  class Lease {
   public:
    [[nodiscard]] bool is_connected() const { return reader_.connection.has_value(); }

    /// As Sqlite::run.
    Result<> run(const char* sql, std::initializer_list<std::string_view> parameters,
                 const Sqlite::RowVisitor& visit) const;

   private:
    friend class SqliteReaders;
    Lease(Reader& reader, std::unique_lock<Mutex> lock) : reader_(reader), lock_(std::move(lock)) {}

    Reader& reader_;
    std::unique_lock<Mutex> lock_;
  };

  explicit SqliteReaders(std::size_t count) : readers_(count) {}

  Result<> connect(const std::string& path);
  void disconnect();

  /// Prefers the calling core's connection, and waits only if all are in use.
  Lease acquire();

  /// Every read that starts after this call sees all commits that came before it.
  void end_snapshots();

 private:
  std::deque<Reader> readers_;
};

}  // namespace feedline
