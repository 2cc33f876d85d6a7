#pragma once

#include <condition_variable>
#include <set>

#include "base/mutex.h"
#include "formats/table/decoder.h"
#include "formats/table/piece_file.h"

namespace feedline::table {

/// One version of a table, on this machine. It can give any of its rows: a piece that is not here is decoded,
/// once however many ask. Thread-safe.
class Table {
 public:
  using Visitor = std::function<Result<>(const Batch& batch)>;

  /// How much of some pieces is here.
  struct Tally {
    std::atomic<std::uint64_t> rows = 0;
    std::atomic<std::uint64_t> bytes = 0;
  };

  static Result<std::shared_ptr<Table>> open(Workshop& workshop, Plan plan);

  [[nodiscard]] const Plan& plan() const { return plan_; }
  [[nodiscard]] const Schema& schema() const { return schema_; }
  [[nodiscard]] std::vector<std::string> column_names() const;
  [[nodiscard]] std::uint64_t estimate(Rows rows) const { return decoder_.estimate(rows); }
  [[nodiscard]] std::size_t piece_with(std::uint64_t row) const;

  /// The rows must be within the table.
  Result<> read(Rows rows, const Visitor& visit, const Cancel& cancel);
  Result<PieceReader::Part> part_with(std::uint64_t row, PieceReader::Check check, const Cancel& cancel);

  /// Has these pieces here, and pinned. It refuses at once what clearly can't fit.
  Result<> build(const std::vector<std::size_t>& pieces, WallTime pinned_until, Tally& tally,
                 const Cancel& cancel);

  /// Pins these pieces for exactly so long, as far as they are here, and no others. They are in order.
  void set_pins(const std::vector<std::size_t>& pieces, WallTime until);
  void evict();

  /// Saves opening the source again.
  void use(std::shared_ptr<Files> files);

  /// Closes what has not been used for a while, or has been written to.
  void tidy(Duration unused_for);

 private:
  struct Open {
    std::shared_ptr<PieceReader> reader;
    Instant used;
  };

  Table(Workshop& workshop, Plan plan, Selection selection);

  Result<std::shared_ptr<PieceReader>> reader_of(std::size_t piece, const Cancel& cancel);
  Result<Object> find_or_decode(std::size_t piece, WallTime pinned_until, Tally& tally, const Cancel& cancel);
  Result<Object> decode(std::size_t piece, WallTime pinned_until, Tally& tally, const Cancel& cancel);
  Result<std::shared_ptr<Files>> files(const Cancel& cancel);
  [[nodiscard]] std::string key_of(std::size_t piece) const;
  [[nodiscard]] std::unexpected<Error> too_large(std::uint64_t bytes) const;

  Workshop& workshop_;
  Store& store_;
  const Plan plan_;
  const Selection selection_;
  const Schema schema_;
  const Decoder decoder_;

  Mutex mutex_;  // Guards all of the below.
  std::condition_variable decoded_;
  std::set<std::size_t> decoding_;
  std::vector<std::size_t> pinned_;
  WallTime pinned_until_;
  std::map<std::size_t, Open> open_;
  std::shared_ptr<Files> files_;
  Instant files_opened_;
};

}  // namespace feedline::table
