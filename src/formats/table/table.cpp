#include "formats/table/table.h"

#include <arrow/record_batch.h>
#include <arrow/type.h>

#include <future>

#include "base/log.h"

namespace feedline::table {
namespace {

constexpr const char* kPieceOrigin = "table://";

/// So many pieces are being fetched while others are decoded. It covers a bucket's delay at 1 GB/s.
constexpr std::size_t kPiecesAhead = 6;

/// Each takes a descriptor and a mapping.
constexpr std::size_t kMaxOpenPieces = 4096;

/// Credentials that a catalog vends last longer than this.
constexpr Duration kFilesRenewedAfter = 10min;

/// An estimate may be too high by a fifth.
constexpr std::uint64_t kEstimateSlack = 5;

/// A piece may be evicted before it is read, or be damaged, and is then decoded again.
constexpr unsigned kPieceTries = 4;

/// A batch is checked while the one before it is sent, and once more if the client took longer than this.
constexpr Duration kCheckAheadLimit = 100ms;

}  // namespace

Result<std::shared_ptr<Table>> Table::open(Workshop& workshop, Plan plan) {
  Selection selection = FL_TRY(Selection::of(plan));
  return std::shared_ptr<Table>(new Table(workshop, std::move(plan), std::move(selection)));
}

Table::Table(Workshop& workshop, Plan plan, Selection selection)
    : workshop_(workshop),
      store_(workshop.cache().store()),
      plan_(std::move(plan)),
      selection_(std::move(selection)),
      schema_(selection_.served()),
      decoder_(workshop, plan_, selection_) {}

std::vector<std::string> Table::column_names() const {
  return schema_->field_names();
}

std::size_t Table::piece_with(std::uint64_t row) const {
  return std::ranges::upper_bound(plan_.pieces, row, {},
                                  [](const Piece& piece) { return piece.rows.end(); }) -
         plan_.pieces.begin();
}

Result<> Table::read(Rows rows, const Visitor& visit, const Cancel& cancel) {
  const auto checked = [&](std::uint64_t row) { return part_with(row, PieceReader::Check::always, cancel); };
  std::future<Result<PieceReader::Part>> next;
  Instant fresh_until;
  for (Rows done{.first = rows.first}; done.end() < rows.end();) {
    const PieceReader::Part part =
        FL_TRY(next.valid() && SteadyClock::now() < fresh_until ? next.get() : checked(done.end()));
    done = part.rows.within(rows);
    if (done.end() < rows.end()) {
      fresh_until = SteadyClock::now() + kCheckAheadLimit;
      next = std::async(checked, done.end());
    }
    FL_TRY(visit(part.batch->Slice(static_cast<std::int64_t>(done.first - part.rows.first),
                                   static_cast<std::int64_t>(done.count))));
  }
  return {};
}

Result<PieceReader::Part> Table::part_with(std::uint64_t row, PieceReader::Check check,
                                           const Cancel& cancel) {
  const std::size_t piece = piece_with(row);
  for (unsigned tries = 1;; ++tries) {
    const std::shared_ptr<PieceReader> reader = FL_TRY(reader_of(piece, cancel));
    Result<PieceReader::Part> part =
        reader ? reader->part_with(row, check) : fail(ErrorKind::not_found, "it is gone");
    if (part) {
      return part;
    }
    if (tries == kPieceTries) {
      return fail(ErrorKind::failed, "the cache can't keep its rows: {}", part.error().message);
    }
    const MutexLock lock(mutex_);
    if (const auto open = open_.find(piece); open != open_.end() && open->second.reader == reader) {
      // One that has been written to may still be right, which opening it again tells.
      if (!reader->has_changed()) {
        log::warning("rows of the table {} are damaged in the cache, so they are decoded again", plan_.name);
        store_.evict(kPieceOrigin, key_of(piece));
      }
      open_.erase(open);
    }
  }
}

/// Null if what the store has can't be opened.
Result<std::shared_ptr<PieceReader>> Table::reader_of(std::size_t piece, const Cancel& cancel) {
  MutexLock lock(mutex_);
  if (const auto open = open_.find(piece); open != open_.end()) {
    open->second.used = SteadyClock::now();
    return open->second.reader;
  }
  const WallTime pinned_until = std::ranges::binary_search(pinned_, piece) ? pinned_until_ : WallTime();
  lock.unlock();
  Tally unused;
  const Object object = FL_TRY(find_or_decode(piece, pinned_until, unused, cancel));
  store_.note_read(object, 0);
  const auto reader = PieceReader::open(store_, object, plan_.pieces[piece].rows);
  if (!reader) {
    log::warning("cannot open rows of the table {} ({}), so they are decoded again", plan_.name,
                 reader.error().message);
    store_.evict(kPieceOrigin, key_of(piece));
    return nullptr;
  }
  lock.lock();
  if (open_.size() >= kMaxOpenPieces) {
    open_.erase(std::ranges::min_element(open_, {}, [](const auto& entry) { return entry.second.used; }));
  }
  return open_.try_emplace(piece, *reader, SteadyClock::now()).first->second.reader;
}

Result<> Table::build(const std::vector<std::size_t>& pieces, WallTime pinned_until, Tally& tally,
                      const Cancel& cancel) {
  std::uint64_t all = 0;
  std::uint64_t missing = 0;
  for (const std::size_t piece : pieces) {
    const std::optional<Object> object = store_.find_own(kPieceOrigin, key_of(piece));
    if (object) {
      store_.pin(*object, pinned_until);
    }
    all += estimate(plan_.pieces[piece].rows);
    missing += object ? 0 : estimate(plan_.pieces[piece].rows);
  }
  if (missing > 0 && missing - (missing / kEstimateSlack) + store_.totals().pinned > store_.usable_bytes()) {
    return too_large(all);
  }
  std::atomic<bool> has_failed = false;
  const Cancel stop = [&] { return has_failed || cancel(); };
  std::optional<Error> failure;
  std::ignore = side_by_side(pieces.size(), workshop_.decoders() + kPiecesAhead, [&](std::size_t index) {
    const Result<Object> built = find_or_decode(pieces[index], pinned_until, tally, stop);
    if (!built && !has_failed.exchange(true)) {
      failure = built.error();
    }
    return built.transform([](const Object&) {});
  });
  if (!failure) {
    return {};
  }
  return failure->kind == ErrorKind::no_space ? too_large(std::max(all, tally.bytes.load()))
                                              : std::unexpected(*failure);
}

void Table::set_pins(const std::vector<std::size_t>& pieces, WallTime until) {
  {
    const MutexLock lock(mutex_);
    pinned_ = pieces;
    pinned_until_ = until;
  }
  for (std::size_t piece = 0; piece < plan_.pieces.size(); ++piece) {
    if (const std::optional<Object> object = store_.find_own(kPieceOrigin, key_of(piece))) {
      store_.set_pin(*object, std::ranges::binary_search(pieces, piece) ? until : WallTime());
    }
  }
  if (pieces.empty()) {
    tidy(0s);
    store_.retire(kPieceOrigin, as_prefix(plan_.id));
  }
}

void Table::evict() {
  tidy(0s);
  store_.evict(kPieceOrigin, plan_.id);
}

void Table::use(std::shared_ptr<Files> files) {
  const MutexLock lock(mutex_);
  files_ = std::move(files);
  files_opened_ = SteadyClock::now();
}

void Table::tidy(Duration unused_for) {
  const Instant since = SteadyClock::now() - unused_for;
  std::shared_ptr<Files> closing;  // Its threads are joined outside the lock.
  const MutexLock lock(mutex_);
  std::erase_if(open_, [&](const auto& entry) {
    return entry.second.used <= since || entry.second.reader->has_changed();
  });
  if (files_.use_count() == 1 && files_opened_ <= since) {
    closing = std::move(files_);
  }
}

Result<Object> Table::find_or_decode(std::size_t piece, WallTime pinned_until, Tally& tally,
                                     const Cancel& cancel) {
  MutexLock lock(mutex_);
  if (!wait_for(decoded_, lock, cancel, [&] { return !decoding_.contains(piece); })) {
    return cancelled();
  }
  decoding_.insert(piece);
  lock.unlock();
  const std::optional<Object> found = store_.find_own(kPieceOrigin, key_of(piece));
  Result<Object> object = found ? *found : decode(piece, pinned_until, tally, cancel);
  if (found) {
    store_.pin(*found, pinned_until);
    tally.rows += plan_.pieces[piece].rows.count;
  }
  tally.bytes += object ? object->size : 0;
  lock.lock();
  decoding_.erase(piece);
  decoded_.notify_all();
  return object;
}

Result<Object> Table::decode(std::size_t piece, WallTime pinned_until, Tally& tally, const Cancel& cancel) {
  const std::shared_ptr<Files> source = FL_TRY(files(cancel));
  const std::unique_ptr<PieceWriter> writer = FL_TRY(PieceWriter::open(store_, *schema_));
  const auto add = [&](const Batch& batch) {
    tally.rows += batch->num_rows();
    return writer->add(batch);
  };
  FL_TRY(decoder_.decode(*source, plan_.pieces[piece].rows, add, cancel));
  return writer->finish(kPieceOrigin, key_of(piece), pinned_until);
}

Result<std::shared_ptr<Files>> Table::files(const Cancel& cancel) {
  if (const MutexLock lock(mutex_); files_ && SteadyClock::now() - files_opened_ < kFilesRenewedAfter) {
    return files_;
  }
  std::shared_ptr<Files> opened = FL_TRY(workshop_.open(plan_.access, cancel));
  use(opened);
  return opened;
}

std::string Table::key_of(std::size_t piece) const {
  return format_text("{}/{}.arrow", plan_.id, piece);
}

std::unexpected<Error> Table::too_large(std::uint64_t bytes) const {
  const Store::Totals totals = store_.totals();
  return fail(
      ErrorKind::too_large,
      "it is too large for the cache: {} or more of decoded rows do not fit {}, of which {} is pinned. Raise "
      "--cache-size, drop a table, or narrow it with --columns or --filter",
      format_size(bytes), format_size(totals.capacity), format_size(totals.pinned));
}

}  // namespace feedline::table
