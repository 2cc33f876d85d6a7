#include "database/sqlite_readers.h"

#include <sched.h>

namespace feedline {
namespace {

constexpr const char* kBeginSnapshot = "BEGIN";
constexpr const char* kEndSnapshot = "ROLLBACK";

/// 1 MiB holds the pages above the leaves for about 200,000 rows. The kernel caches the rest. The query opens
/// the write-ahead log, so that no later read needs a new descriptor.
constexpr const char* kPrepareReader = "PRAGMA cache_size = -1024; SELECT 1 FROM sqlite_schema LIMIT 1";

}  // namespace

Result<> SqliteReaders::Lease::run(const char* sql, std::initializer_list<std::string_view> parameters,
                                   const Sqlite::RowVisitor& visit) const {
  if (!reader_.connection) {
    return fail(ErrorKind::unavailable, "it is not open");
  }
  if (!reader_.has_snapshot) {
    FL_TRY(reader_.connection->run(kBeginSnapshot, {}));
    reader_.has_snapshot = true;
  }
  return reader_.connection->run(sql, parameters, visit);
}

Result<> SqliteReaders::connect(const std::string& path) {
  for (Reader& reader : readers_) {
    Sqlite connection = FL_TRY(Sqlite::open(path));
    FL_TRY(connection.script(kPrepareReader));
    const MutexLock lock(reader.mutex);
    reader.connection = std::move(connection);
    reader.has_snapshot = false;
  }
  return {};
}

void SqliteReaders::disconnect() {
  for (Reader& reader : readers_) {
    const MutexLock lock(reader.mutex);
    reader.connection.reset();
  }
}

SqliteReaders::Lease SqliteReaders::acquire() {
  const auto core = static_cast<std::size_t>(std::max(::sched_getcpu(), 0));
  for (std::size_t tried = 0; tried < readers_.size(); ++tried) {
    Reader& reader = readers_[(core + tried) % readers_.size()];
    if (std::unique_lock lock(reader.mutex, std::try_to_lock); lock) {
      return {reader, std::move(lock)};
    }
  }
  Reader& reader = readers_[core % readers_.size()];
  return {reader, std::unique_lock(reader.mutex)};
}

void SqliteReaders::end_snapshots() {
  for (Reader& reader : readers_) {
    const MutexLock lock(reader.mutex);
    if (std::exchange(reader.has_snapshot, false) && reader.connection) {
      std::ignore = reader.connection->run(kEndSnapshot, {});  // Some failed reads have rolled back already.
    }
  }
}

}  // namespace feedline
