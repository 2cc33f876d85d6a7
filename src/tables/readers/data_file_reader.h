// This folder has the interface through which a table's files are decoded, whatever their format, and the
// readers of Arrow's own formats: Arrow IPC and JSON Lines. tables/parquet has the third.
#pragma once

#include "tables/columns/filter.h"
#include "tables/plan/table_files.h"

namespace feedline::table {

/// The target size of a batch. With smaller batches, a gRPC client spends more on fresh pages. With larger
/// ones, the first random read of a row verifies more bytes.
inline constexpr std::uint64_t kBatchBytes = 4 * kMiB;

/// Reads one file, converted to the columns of its table. A row group is the unit that can be decoded by
/// itself. Errors name the file. Not thread-safe.
class DataFileReader {
 public:
  /// Receives the batches in order, each with its row positions in the file. Returns whether to continue.
  using Visitor = std::function<Result<bool>(const Batch& batch, RowRange positions)>;

  virtual ~DataFileReader() = default;

  [[nodiscard]] std::uint64_t rows() const { return row_groups_.empty() ? 0 : row_groups_.back().end(); }
  [[nodiscard]] int row_group_count() const { return static_cast<int>(row_groups_.size()); }
  [[nodiscard]] RowRange positions_of(int group) const { return row_groups_.at(group); }

  /// False only if the row group's statistics prove that no row matches.
  [[nodiscard]] virtual bool may_match(int /*group*/, const Filter& /*filter*/) const { return true; }

  /// An estimate of the columns' size once they are decoded.
  [[nodiscard]] virtual Result<std::uint64_t> estimate_bytes(int group, const Schema& wanted) const = 0;

  /// Where the columns lie in the file.
  [[nodiscard]] virtual Result<std::vector<ByteRange>> ranges_of(int group, const Schema& wanted) const = 0;

  virtual Result<> scan(int group, const Schema& wanted, const Visitor& visit) = 0;

 protected:
  void add_row_group(std::uint64_t count) { row_groups_.push_back({.first = rows(), .count = count}); }

 private:
  std::vector<RowRange> row_groups_;
};

/// Views of the batch, each of one row or of about kBatchBytes at most. So what is copied later stays small,
/// however large some rows are.
std::vector<Batch> slices_of(const Batch& batch);

}  // namespace feedline::table
