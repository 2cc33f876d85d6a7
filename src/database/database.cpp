#include "database/database.h"

#include "base/log.h"
#include "base/units.h"
#include "crypto/hash.h"
#include "database/database_file.h"
#include "database/sqlite_salvage.h"

namespace feedline {
namespace {

/// A kill loses the changes of up to one interval. A longer one would save little, since a commit takes about
/// a millisecond.
constexpr Duration kFlushInterval = 100ms;

/// A commit that fails may have written megabytes first, so it is retried less often.
constexpr Duration kWriteRetryInterval = 1s;

/// With more pending bytes than this, `apply` flushes on the calling thread.
constexpr std::uint64_t kMaxPendingBytes = 8 * kMiB;

/// While commits fail, pending changes are dropped once they exceed this size.
constexpr std::uint64_t kMaxBacklogBytes = 4 * kMaxPendingBytes;

/// Each connection takes two descriptors, and up to 1 MiB of memory.
constexpr unsigned kMinReaders = 2;
constexpr unsigned kMaxReaders = 8;

/// A file of up to this size is rebuilt in a second or two, so callers wait. A larger one is rebuilt in the
/// background, and serves reads meanwhile.
constexpr std::uint64_t kMaxSmallFileBytes = 64 * kMiB;

constexpr std::size_t kPageRows = 256;
constexpr std::size_t kMaxCachedRowBytes = 512;
constexpr const char* kSelectPage =
    "SELECT key, value FROM entries WHERE key >= ? AND key < ? ORDER BY key LIMIT 256";

/// The first key after all that start with `prefix`.
std::string end_of_prefix(std::string prefix) {
  prefix.erase(prefix.find_last_not_of('\xFF') + 1);
  if (prefix.empty()) {
    return "\xFF";
  }
  prefix.back() = static_cast<char>(prefix.back() + 1);
  return prefix;
}

std::uint64_t bytes_of_change(const std::string& key, const std::optional<std::string>& value) {
  return key.size() + (value ? value->size() : 0);
}

}  // namespace

Result<std::unique_ptr<Database>> Database::open(Options options) {
  std::unique_ptr<Database> database(new Database(std::move(options)));
  const Result<> started = database->start();
  if (failed_as(started, database_file::kOtherFormat)) {
    return fail(ErrorKind::failed, "{}", started.error().message);
  }
  database->record_error(started);
  database->measure_files();
  database->flusher_.emplace(kFlushInterval, [self = database.get()] { self->flush_and_scrub(); });
  return database;
}

Database::Database(Options options)
    : options_(std::move(options)), readers_(std::clamp(usable_cores(), kMinReaders, kMaxReaders)) {}

Database::~Database() {
  if (flusher_) {
    closing_ = !is_small();
    flusher_.reset();
    flush();
  }
}

Result<> Database::start() {
  const MutexLock write_lock(write_mutex_);
  database_file::remove_replacement(options_.path);
  measure_files();
  Result<> opened = has_damaged_log(options_.path)
                        ? fail(ErrorKind::failed, "a checksum of its write-ahead log does not match")
                        : connect();
  if (opened && disk_bytes_of(options_.path) <= options_.max_checked_bytes) {
    opened = database_file::check_structure(*writer_);
    while (opened && !damaged_ && scrub()) {
    }
  }
  if (!opened && opened.error().kind != ErrorKind::failed) {
    return opened;
  }
  record_error(opened);
  return damaged_ && is_small() ? rebuild() : Result<>();
}

Result<> Database::connect() {
  Sqlite writer = FL_TRY(database_file::open(options_));
  has_loss_row_ = FL_TRY(database_file::stored_row(writer, database_file::kLossKey)).has_value();
  std::optional<RowChange> upgrade = FL_TRY(database_file::format_upgrade(writer, options_));
  if (Result<> connected = readers_.connect(options_.path); !connected) {
    readers_.disconnect();
    return connected;
  }
  writer_ = std::move(writer);
  const MutexLock lock(mutex_);
  if (upgrade) {
    add_pending(std::move(upgrade->first), std::move(upgrade->second));
  }
  std::ranges::fill(row_cache_, RowChange());
  losses_ += has_loss_row_ ? 1 : 0;
  return {};
}

Result<> Database::rebuild() {
  FL_TRY(database_file::write_replacement(options_, [this] { return closing_.load(); }));
  readers_.disconnect();
  writer_.reset();
  FL_TRY(database_file::install_replacement(options_.path));
  Result<> connected = connect();
  damaged_ = false;
  log::info("{} has been rebuilt", options_.path);
  return connected;
}

std::optional<std::string> Database::get(const std::string& key) {
  const std::size_t slot = row_cache_slot(key);
  MutexLock lock(mutex_);
  if (row_cache_[slot].first == key) {
    return row_cache_[slot].second;
  }
  if (const std::optional<std::string>* change = find_change(key)) {
    return *change;
  }
  lock.unlock();

  const std::uint64_t losses = losses_;
  std::optional<std::string> value;
  const SqliteReaders::Lease reader = readers_.acquire();
  read(reader, database_file::kGetRow, {key}, [&](std::string_view, std::string_view stored) {
    value = database_file::checked_value(key, stored);
    if (!value) {
      value = repair_row(key, stored);
    }
  });

  const MutexLock lock_with_lease(mutex_);
  if (const std::optional<std::string>* change = find_change(key)) {
    return *change;
  }
  if (losses == losses_ && bytes_of_change(key, value) <= kMaxCachedRowBytes) {
    row_cache_[slot].first = key;
    row_cache_[slot].second = value;
  }
  return value;
}

const std::optional<std::string>* Database::find_change(std::string_view key) const {
  for (const RowChanges* changes : {&pending_, &committing_}) {
    if (const auto found = changes->find(key); found != changes->end()) {
      return &found->second;
    }
  }
  return nullptr;
}

std::optional<std::string> Database::repair_row(const std::string& key, std::string_view stored) {
  const auto row = database_file::corrected_row(key, stored);
  if (row && row->first != key) {
    record_error(fail(ErrorKind::failed, "a key has a flipped bit"));
    ++losses_;
    return std::nullopt;
  }
  log::warning("{} is damaged in one row, which is {}", options_.path, row ? "corrected" : "dropped");
  std::optional<std::string> value = row ? std::optional(row->second) : std::nullopt;
  losses_ += value ? 0 : 1;
  const MutexLock lock(mutex_);
  if (find_change(key) == nullptr) {
    add_pending(key, value);
  }
  return value;
}

void Database::read(const SqliteReaders::Lease& reader, const char* sql,
                    std::initializer_list<std::string_view> parameters, const Sqlite::RowVisitor& visit) {
  if (!reader.is_connected()) {
    ++losses_;
  } else if (const Result<> queried = reader.run(sql, parameters, visit); !queried) {
    record_error(queried);
    ++losses_;
  }
}

std::size_t Database::row_cache_slot(std::string_view key) {
  return hash64(key) % kRowCacheSlots;
}

void Database::apply(std::vector<RowChange> changes) {
  const bool can_write = !damaged_ && retry_at_.load() == Instant();
  {
    const MutexLock lock(mutex_);
    for (auto& [key, value] : changes) {
      add_pending(std::move(key), std::move(value));
    }
    if (!can_write && pending_bytes_ > kMaxBacklogBytes) {
      drop_pending();
    }
  }
  if (can_write && pending_bytes_ > kMaxPendingBytes) {
    flush();
  }
}

void Database::add_pending(std::string key, std::optional<std::string> value) {
  row_cache_[row_cache_slot(key)] = {};
  pending_bytes_ += bytes_of_change(key, value);
  const auto [change, is_new] = pending_.try_emplace(std::move(key));
  pending_bytes_ -= is_new ? 0 : bytes_of_change(change->first, change->second);
  change->second = std::move(value);
}

void Database::drop_pending() {
  log::warning("too many changes are waiting to be written to {}, so they are dropped", options_.path);
  for (const auto& [key, value] : std::exchange(pending_, {})) {
    pending_bytes_ -= bytes_of_change(key, value);
  }
  ++losses_;
}

void Database::for_each(const std::string& prefix, const Visitor& visit, std::string from) {
  const std::string last = end_of_prefix(prefix);
  for (from = std::max(from, prefix); from < last;) {
    std::string end = last;
    for (const auto& [key, value] : read_page(from, end)) {
      if (value && !visit(key, *value)) {
        return;
      }
    }
    from = std::move(end);
  }
}

Database::RowChanges Database::read_page(const std::string& from, std::string& end) {
  RowChanges page;
  std::size_t rows = 0;
  const SqliteReaders::Lease reader = readers_.acquire();
  const auto is_being_replaced = [&](std::string_view key) {
    const MutexLock lock(mutex_);
    return find_change(key) != nullptr;
  };
  read(reader, kSelectPage, {from, end}, [&](std::string_view key, std::string_view stored) {
    ++rows;
    const std::optional<std::string_view> value = database_file::checked_value(key, stored);
    const bool is_in_order = key >= from && key < end && (page.empty() || key > page.rbegin()->first);
    if (value && is_in_order) {
      page.emplace_hint(page.end(), key, value);
    } else if (!is_in_order || !is_being_replaced(key)) {
      // The damage may be in the key, which then misleads searches, so erasing the row would not do.
      record_error(fail(ErrorKind::failed, "a row has a wrong checksum, or is out of order"));
      ++losses_;
    }
  });
  if (rows == kPageRows && !page.empty()) {
    end = page.rbegin()->first + '\0';
  }
  const MutexLock lock(mutex_);
  for (const RowChanges* changes : {&committing_, &pending_}) {
    for (auto it = changes->lower_bound(from); it != changes->end() && it->first < end; ++it) {
      page.insert_or_assign(it->first, it->second);
    }
  }
  return page;
}

void Database::flush() {
  if (!damaged_ || is_small()) {
    write_out();
  }
}

bool Database::is_healthy() {
  if (damaged_ && SteadyClock::now() > retry_at_.load()) {
    flush();
  }
  return !damaged_ && (retry_at_.load() == Instant() || pending_bytes_ <= kMaxPendingBytes);
}

void Database::flush_and_scrub() {
  if (SteadyClock::now() > retry_at_.load()) {
    write_out();
  }
  if (!damaged_) {
    scrub();
  }
}

/// Checks the next page of rows, and returns false once all have been checked. Scrubbing is needed because a
/// damaged key can hide other rows from `get` with no error.
bool Database::scrub() {
  std::string end = end_of_prefix("");
  if (scrubbed_up_to_ >= end || !readers_.acquire().is_connected()) {
    return false;
  }
  // Large values would cost too much to read.
  if (!options_.large_values) {
    read_page(scrubbed_up_to_, end);
  }
  scrubbed_up_to_ = std::move(end);
  return true;
}

void Database::write_out() {
  const MutexLock write_lock(write_mutex_);
  Result<> result;
  if (!damaged_) {
    result = commit_pending();
    record_error(result);
  }
  // If this commit has just found a large file damaged, the background thread's next run rebuilds it.
  if (damaged_ && (result || is_small())) {
    result = rebuild().and_then([this] FL_REQUIRES(write_mutex_) { return commit_pending(); });
    record_error(result);
  }
  retry_at_ = result ? Instant() : SteadyClock::now() + kWriteRetryInterval;
}

Result<> Database::commit_pending() {
  FL_TRY(writer_ ? Result<>() : connect());
  const bool needs_loss_row = has_new_losses();
  {
    const MutexLock lock(mutex_);
    // An earlier change of the row may still be waiting.
    if (std::string key(database_file::kLossKey); needs_loss_row != has_loss_row_ || pending_.contains(key)) {
      add_pending(std::move(key), needs_loss_row ? std::optional<std::string>("") : std::nullopt);
    }
    if (pending_.empty()) {
      return {};
    }
    committing_.swap(pending_);
  }
  Result<> committed = commit(committing_);
  measure_files();

  RowChanges finished;  // Freed after the lock is released.
  const MutexLock lock(mutex_);
  if (committed) {
    has_loss_row_ = needs_loss_row;
  } else {
    pending_.merge(committing_);
  }
  for (const auto& [key, value] : committing_) {
    pending_bytes_ -= bytes_of_change(key, value);
  }
  finished.swap(committing_);
  return committed;
}

Result<> Database::commit(const RowChanges& changes) {
  if (const Result<> allowed = options_.disk->begin_commit(); !allowed) {
    return fail(ErrorKind::unavailable, "{}", allowed.error().message);
  }
  Result<> result = writer_->script("BEGIN");
  for (auto it = changes.begin(); result && it != changes.end(); ++it) {
    result = database_file::write_row(*writer_, it->first, it->second);
  }
  if (result) {
    result = writer_->script("COMMIT");
  }
  if (!result) {
    std::ignore = writer_->script("ROLLBACK");  // Some failures have rolled back already.
  }
  readers_.end_snapshots();
  if (!result || disk_bytes_of(options_.path + "-wal") > options_.log_limit) {
    record_error(truncate_log());
  }
  return result;
}

Result<> Database::truncate_log() {
  // A snapshot that begins before the whole log has been copied to the file keeps the log in use.
  FL_TRY(writer_->script("PRAGMA wal_checkpoint(PASSIVE)"));
  readers_.end_snapshots();
  return writer_->script("PRAGMA wal_checkpoint(TRUNCATE)");
}

void Database::measure_files() {
  file_bytes_ = disk_bytes_of(options_.path) + disk_bytes_of(options_.path + "-wal") +
                disk_bytes_of(options_.path + "-shm");
}

bool Database::is_small() const {
  return file_bytes_ <= kMaxSmallFileBytes;
}

void Database::record_error(const Result<>& result) {
  if (result) {
    return;
  }
  if (result.error().kind != ErrorKind::failed) {
    log::warning("cannot use {}: {}", options_.path, result.error().message);
  } else if (!damaged_.exchange(true)) {
    log::warning("{} is damaged ({}), so it is rebuilt from its intact rows", options_.path,
                 result.error().message);
  }
}

}  // namespace feedline
