#include "tables/storage/table.h"

#include <arrow/record_batch.h>
#include <arrow/type.h>

#include <future>

#include "base/log.h"
#include "net/tenant.h"

namespace feedline::table {
namespace {

constexpr const char* kPieceOrigin = "table://";

/// This many pieces are prefetched while others are decoded. That hides a bucket's latency at 1 GB/s.
constexpr std::size_t kPrefetchedPieces = 6;

/// Each open piece takes a descriptor and a mapping.
constexpr std::size_t kMaxOpenPieces = 4096;

/// The source is reopened after this long, before the credentials that a REST catalog vends expire.
constexpr Duration kFilesRenewedAfter = 10min;

/// An estimate may be too high by a fifth.
constexpr std::uint64_t kEstimateSlack = 5;

/// A piece may be evicted before it is read, or be damaged, and is then decoded again.
constexpr unsigned kPieceAttempts = 4;

/// A batch is verified while the previous one is being sent. If the client takes longer than this, the batch
/// is verified again.
constexpr Duration kMaxVerificationAge = 100ms;

}  // namespace

Result<std::shared_ptr<Table>> Table::open(TableContext& context, TablePlan plan) {
  Selection selection = FL_TRY(Selection::of(plan));
  return std::shared_ptr<Table>(new Table(context, std::move(plan), std::move(selection)));
}

Table::Table(TableContext& context, TablePlan plan, Selection selection)
    : context_(context),
      disk_cache_(context.disk_cache()),
      plan_(std::move(plan)),
      selection_(std::move(selection)),
      schema_(selection_.served_schema()),
      decoder_(plan_, selection_),
      tenant_(disk_cache_.tenants().of(tenant_name_in(plan_.access.caller.environment))) {}

Result<> Table::read(RowRange rows, const BatchSink& visit, const Cancel& cancel) {
  const auto read_verified = [&](std::uint64_t row) {
    return batch_containing(row, Verification::always, cancel);
  };
  std::future<Result<StoredBatch>> next;
  Instant fresh_until;
  for (RowRange done{.first = rows.first}; done.end() < rows.end();) {
    const StoredBatch stored =
        FL_TRY(next.valid() && SteadyClock::now() < fresh_until ? next.get() : read_verified(done.end()));
    done = stored.rows.intersect(rows);
    if (done.end() < rows.end()) {
      fresh_until = SteadyClock::now() + kMaxVerificationAge;
      next = std::async(read_verified, done.end());
    }
    FL_TRY(visit(stored.batch->Slice(static_cast<std::int64_t>(done.first - stored.rows.first),
                                     static_cast<std::int64_t>(done.count))));
  }
  return {};
}

Result<StoredBatch> Table::batch_containing(std::uint64_t row, Verification verification,
                                            const Cancel& cancel) {
  const auto end_of = [](const Piece& one) { return one.rows.end(); };
  const std::size_t piece = std::ranges::upper_bound(plan_.pieces, row, {}, end_of) - plan_.pieces.begin();
  for (unsigned attempt = 1;; ++attempt) {
    const std::shared_ptr<PieceReader> reader = FL_TRY(reader_of(piece, cancel));
    Result<StoredBatch> stored =
        reader ? reader->batch_containing(row, verification) : fail(ErrorKind::not_found, "it is gone");
    if (stored) {
      return stored;
    }
    if (attempt == kPieceAttempts) {
      return fail(ErrorKind::failed, "the cache can't keep its rows: {}", stored.error().message);
    }
    const MutexLock lock(mutex_);
    if (const auto open = open_pieces_.find(piece);
        open != open_pieces_.end() && open->second.reader == reader) {
      // A file that was modified may still be intact, which reopening it will show.
      if (!reader->has_changed()) {
        log::warning("rows of the table {} are damaged in the cache, so they are decoded again", plan_.name);
        disk_cache_.evict(kPieceOrigin, key_of(piece));
      }
      open_pieces_.erase(open);
    }
  }
}

/// Returns null if the cached file can't be opened.
Result<std::shared_ptr<PieceReader>> Table::reader_of(std::size_t piece, const Cancel& cancel) {
  MutexLock lock(mutex_);
  if (const auto open = open_pieces_.find(piece); open != open_pieces_.end()) {
    open->second.last_used = SteadyClock::now();
    return open->second.reader;
  }
  // A tenant's pieces are pinned only by `decode_and_pin`, within its quota.
  const WallTime pinned_until =
      tenant_ == nullptr && std::ranges::binary_search(pinned_, piece) ? pinned_until_ : WallTime();
  lock.unlock();
  DecodeProgress unused;
  const Object object = FL_TRY(find_or_decode(piece, pinned_until, unused, cancel));
  disk_cache_.record_read(object, 0);
  const auto reader = PieceReader::open(disk_cache_, object, plan_.pieces[piece].rows);
  if (!reader) {
    log::warning("cannot open rows of the table {} ({}), so they are decoded again", plan_.name,
                 reader.error().message);
    disk_cache_.evict(kPieceOrigin, key_of(piece));
    return nullptr;
  }
  lock.lock();
  if (open_pieces_.size() >= kMaxOpenPieces) {
    open_pieces_.erase(
        std::ranges::min_element(open_pieces_, {}, [](const auto& entry) { return entry.second.last_used; }));
  }
  return open_pieces_.try_emplace(piece, *reader, SteadyClock::now()).first->second.reader;
}

Result<> Table::decode_and_pin(const std::vector<std::size_t>& pieces, WallTime pinned_until,
                               DecodeProgress& progress, const Cancel& cancel) {
  std::uint64_t all = 0;
  std::uint64_t missing = 0;
  std::uint64_t cached_bytes = 0;
  std::vector<Object> cached;
  for (const std::size_t piece : pieces) {
    const std::optional<Object> object = disk_cache_.find_local_object(kPieceOrigin, key_of(piece));
    if (object) {
      cached_bytes += cached.emplace_back(*object).size;
    }
    all += estimate_bytes(plan_.pieces[piece].rows);
    missing += object ? 0 : estimate_bytes(plan_.pieces[piece].rows);
  }
  const std::uint64_t least = cached_bytes + missing - (missing / kEstimateSlack);
  FL_TRY(charge_tenant(least));
  for (const Object& object : cached) {
    disk_cache_.pin(object, pinned_until);
  }
  if (missing > 0 &&
      missing - (missing / kEstimateSlack) + disk_cache_.totals().pinned > disk_cache_.usable_bytes()) {
    return too_large(all);
  }
  std::atomic<bool> has_failed = false;
  const Cancel stop = [&] { return has_failed || cancel(); };
  std::optional<Error> failure;
  std::ignore = parallel_for(pieces.size(), context_.decoders() + kPrefetchedPieces, [&](std::size_t index) {
    const Result<> decoded =
        find_or_decode(pieces[index], pinned_until, progress, stop).and_then([&](const Object&) {
          return charge_tenant(std::max(least, progress.bytes.load()));
        });
    if (!decoded && !has_failed.exchange(true)) {
      failure = decoded.error();
    }
    return decoded;
  });
  if (!failure) {
    return {};
  }
  return failure->kind == ErrorKind::no_space ? too_large(std::max(all, progress.bytes.load()))
                                              : std::unexpected(*failure);
}

Result<> Table::charge_tenant(std::uint64_t bytes) {
  if (tenant_ != nullptr) {
    const MutexLock lock(mutex_);
    charge_ = FL_TRY(tenant_->try_charge(kPieceOrigin + plan_.name, bytes));
  }
  return {};
}

Result<> Table::check_readable(const std::vector<std::size_t>& pieces, const Cancel& cancel) {
  std::vector<RowRange> missing;
  for (const std::size_t piece : pieces) {
    if (!disk_cache_.find_local_object(kPieceOrigin, key_of(piece))) {
      missing.push_back(plan_.pieces[piece].rows);
    }
  }
  std::vector<const TableFile*> needed;
  RowRange rows;
  for (const DataFile& data : plan_.files) {
    rows = {.first = rows.end()};
    for (const RowGroup& group : data.groups) {
      rows.count += group.rows;
    }
    const auto next = std::ranges::upper_bound(missing, rows.first, {}, &RowRange::end);
    if (next != missing.end() && next->first < rows.end()) {
      needed.push_back(&data.file);
    }
  }
  if (needed.empty()) {
    return {};
  }
  const std::shared_ptr<TableFiles> source = FL_TRY(context_.open_files(plan_.access, cancel));
  return parallel_for(needed.size(), source->max_concurrent_files(), [&](std::size_t index) -> Result<> {
    if (FL_TRY(source->stat(*needed[index], cancel)).version != needed[index]->version) {
      return fail(ErrorKind::stale, "{} has changed since the table was loaded",
                  source->name_of(*needed[index]));
    }
    return {};
  });
}

void Table::set_pins(const std::vector<std::size_t>& pieces, WallTime until) {
  {
    const MutexLock lock(mutex_);
    pinned_ = pieces;
    pinned_until_ = until;
  }
  std::uint64_t pinned_bytes = 0;
  for (std::size_t piece = 0; piece < plan_.pieces.size(); ++piece) {
    if (const std::optional<Object> object = disk_cache_.find_local_object(kPieceOrigin, key_of(piece))) {
      const bool is_pinned = std::ranges::binary_search(pieces, piece);
      disk_cache_.set_pin(*object, is_pinned ? until : WallTime());
      pinned_bytes += is_pinned ? object->size : 0;
    }
  }
  if (const MutexLock lock(mutex_); tenant_ != nullptr) {
    charge_ = tenant_->charge(kPieceOrigin + plan_.name, pinned_bytes);
  }
  if (pieces.empty()) {
    close_unused(0s);
    disk_cache_.mark_idle(kPieceOrigin, as_prefix(plan_.id));
  }
}

void Table::evict() {
  close_unused(0s);
  disk_cache_.evict(kPieceOrigin, plan_.id);
}

void Table::set_files(std::shared_ptr<TableFiles> files) {
  const MutexLock lock(mutex_);
  files_ = std::move(files);
  files_opened_ = SteadyClock::now();
}

void Table::close_unused(Duration unused_for) {
  const Instant since = SteadyClock::now() - unused_for;
  // Declared before the lock, so that its threads are joined after the unlock.
  std::shared_ptr<TableFiles> closing;
  const MutexLock lock(mutex_);
  std::erase_if(open_pieces_, [&](const auto& entry) {
    return entry.second.last_used <= since || entry.second.reader->has_changed();
  });
  if (files_.use_count() == 1 && files_opened_ <= since) {
    closing = std::move(files_);
  }
}

Result<Object> Table::find_or_decode(std::size_t piece, WallTime pinned_until, DecodeProgress& progress,
                                     const Cancel& cancel) {
  const auto leader = FL_TRY(decoding_.lead(key_of(piece), cancel));
  const std::optional<Object> found = disk_cache_.find_local_object(kPieceOrigin, key_of(piece));
  Result<Object> object = found ? *found : decode(piece, pinned_until, progress, cancel);
  if (found) {
    disk_cache_.pin(*found, pinned_until);
    progress.rows += plan_.pieces[piece].rows.count;
  }
  progress.bytes += object ? object->size : 0;
  return object;
}

Result<Object> Table::decode(std::size_t piece, WallTime pinned_until, DecodeProgress& progress,
                             const Cancel& cancel) {
  const std::shared_ptr<TableFiles> source = FL_TRY(files(cancel));
  const std::unique_ptr<PieceWriter> writer =
      FL_TRY(PieceWriter::open(disk_cache_, kPieceOrigin, key_of(piece), *schema_));
  const auto add = [&](const Batch& batch) {
    progress.rows += batch->num_rows();
    return writer->add(batch);
  };
  FL_TRY(decoder_.decode(*source, plan_.pieces[piece].rows, add, cancel));
  return writer->finish(pinned_until);
}

Result<std::shared_ptr<TableFiles>> Table::files(const Cancel& cancel) {
  if (const MutexLock lock(mutex_); files_ && SteadyClock::now() - files_opened_ < kFilesRenewedAfter) {
    return files_;
  }
  std::shared_ptr<TableFiles> opened = FL_TRY(context_.open_files(plan_.access, cancel));
  set_files(opened);
  return opened;
}

std::string Table::key_of(std::size_t piece) const {
  return format_text("{}/{}.arrow", plan_.id, piece);
}

std::unexpected<Error> Table::too_large(std::uint64_t bytes) const {
  const DiskCache::Totals totals = disk_cache_.totals();
  return fail(
      ErrorKind::too_large,
      "it is too large for the cache: {} or more of decoded rows do not fit {}, of which {} is pinned. Raise "
      "--cache-size, drop a table, or narrow it with --columns or --filter",
      format_size(bytes), format_size(totals.capacity), format_size(totals.pinned));
}

}  // namespace feedline::table
