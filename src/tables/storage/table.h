// This folder stores decoded tables in the disk cache, and reads rows from there. A table is cut into pieces,
// each of which is one Arrow IPC file. A piece that is missing or damaged is decoded again from the table's
// Parquet files.
#pragma once

#include <map>

#include "base/mutex.h"
#include "base/single_flight.h"
#include "tables/storage/piece_file.h"
#include "tables/storage/row_decoder.h"
#include "tables/storage/table_context.h"

namespace feedline::table {

/// One version of a table, on this machine. It can return any of its rows: a piece that is not cached is
/// decoded, only once however many readers wait for it. Thread-safe.
class Table {
 public:
  /// The rows and bytes that `decode_and_pin` has found or decoded so far.
  struct DecodeProgress {
    std::atomic<std::uint64_t> rows = 0;
    std::atomic<std::uint64_t> bytes = 0;
  };

  static Result<std::shared_ptr<Table>> open(TableContext& context, TablePlan plan);

  [[nodiscard]] const TablePlan& plan() const { return plan_; }
  [[nodiscard]] const Schema& schema() const { return schema_; }
  [[nodiscard]] std::uint64_t estimate_bytes(RowRange rows) const { return decoder_.estimate_bytes(rows); }

  /// The rows must be within the table.
  Result<> read(RowRange rows, const BatchSink& visit, const Cancel& cancel);
  Result<StoredBatch> batch_containing(std::uint64_t row, Verification verification, const Cancel& cancel);

  /// Decodes the missing pieces, and pins all of them. Fails at once if they clearly can't fit in the cache.
  Result<> decode_and_pin(const std::vector<std::size_t>& pieces, WallTime pinned_until,
                          DecodeProgress& progress, const Cancel& cancel);

  /// Fails if one of the pieces is not cached, and its rows can't be read from the source.
  Result<> check_readable(const std::vector<std::size_t>& pieces, const Cancel& cancel);

  /// Pins the cached ones of these pieces until exactly `until`, and unpins all others. `pieces` must be
  /// sorted.
  void set_pins(const std::vector<std::size_t>& pieces, WallTime until);
  void evict();

  /// Hands over files that are already open, so that decoding need not open the source again.
  void set_files(std::shared_ptr<TableFiles> files);

  /// Closes the pieces and the source if they have not been used for `unused_for`, and any piece whose file
  /// has been modified.
  void close_unused(Duration unused_for);

 private:
  struct OpenPiece {
    std::shared_ptr<PieceReader> reader;
    Instant last_used;
  };

  Table(TableContext& context, TablePlan plan, Selection selection);

  Result<std::shared_ptr<PieceReader>> reader_of(std::size_t piece, const Cancel& cancel);
  Result<Object> find_or_decode(std::size_t piece, WallTime pinned_until, DecodeProgress& progress,
                                const Cancel& cancel);
  Result<Object> decode(std::size_t piece, WallTime pinned_until, DecodeProgress& progress,
                        const Cancel& cancel);
  Result<> charge_tenant(std::uint64_t bytes);
  Result<std::shared_ptr<TableFiles>> files(const Cancel& cancel);
  [[nodiscard]] std::string key_of(std::size_t piece) const;
  [[nodiscard]] std::unexpected<Error> too_large(std::uint64_t bytes) const;

  TableContext& context_;
  DiskCache& disk_cache_;
  const TablePlan plan_;
  const Selection selection_;
  const Schema schema_;
  const RowDecoder decoder_;
  TenantAccount* const tenant_;  // Null for the machine's owner.

  SingleFlight<> decoding_;  // By a piece's key. Only the leader looks for the piece, and decodes it.

  Mutex mutex_;
  std::vector<std::size_t> pinned_ FL_GUARDED_BY(mutex_);
  WallTime pinned_until_ FL_GUARDED_BY(mutex_);
  TenantAccount::Charge charge_ FL_GUARDED_BY(mutex_);
  std::map<std::size_t, OpenPiece> open_pieces_ FL_GUARDED_BY(mutex_);
  std::shared_ptr<TableFiles> files_ FL_GUARDED_BY(mutex_);
  Instant files_opened_ FL_GUARDED_BY(mutex_);
};

}  // namespace feedline::table
