#pragma once

#include "tables/columns/filter.h"
#include "tables/columns/schema_evolution.h"
#include "tables/plan/table_files.h"

namespace parquet::arrow {
class FileReader;
}

namespace feedline::table {

/// Rows travel in batches of about this size. With smaller ones, a gRPC client spends more on fresh pages,
/// and with larger ones, the first pick of a row checks more bytes.
inline constexpr std::uint64_t kBatchBytes = 4 * kMiB;

/// What it takes to hold some INT96 timestamps. See int96.h.
struct Int96Fit {
  bool nanosecond_range = true;
  bool microsecond_range = true;
  bool has_nanosecond_digits = false;

  Int96Fit& operator&=(Int96Fit other);
};

/// One Parquet file, as the columns of its table. Its errors name it. It is for one thread.
class ParquetFile {
 public:
  /// Gets the rows in order, and which of the file's they are. It returns whether to go on.
  using Visitor = std::function<Result<bool>(const Batch& batch, RowRange positions)>;

  /// `files` and `cancel` must outlive it.
  static Result<ParquetFile> open(TableFiles& files, const DataFile& data, const Cancel& cancel);
  ParquetFile(ParquetFile&&) noexcept;
  ~ParquetFile();

  /// The file's own.
  [[nodiscard]] const Schema& schema() const { return schema_; }

  [[nodiscard]] int row_group_count() const { return static_cast<int>(row_groups_.size()); }
  [[nodiscard]] RowRange positions_of(int group) const { return row_groups_.at(group); }

  [[nodiscard]] ColumnBounds bounds_of(int group, const arrow::Field& column) const;

  /// Whether it lacks the column, and nothing stands in for that.
  [[nodiscard]] bool is_all_null(const arrow::Field& column) const;

  [[nodiscard]] bool has_int96() const { return microsecond_reader_ != nullptr; }

  /// Reads those of the column's values that are INT96, at any depth.
  [[nodiscard]] Result<Int96Fit> int96_fit(int group, const arrow::Field& column) const;

  /// About what the columns take once they are decoded.
  [[nodiscard]] Result<std::uint64_t> estimate_bytes(int group, const Schema& wanted) const;

  /// Where the columns lie in the file.
  [[nodiscard]] Result<std::vector<ByteRange>> ranges_of(int group, const Schema& wanted) const;

  Result<> scan(int group, const Schema& wanted, const Visitor& visit);

  /// Fetches ahead of itself.
  Result<> scan_all(const Schema& wanted, const Visitor& visit);

 private:
  ParquetFile(TableFiles& files, const TableFile& file, const Cancel& cancel);

  [[nodiscard]] Result<std::vector<int>> leaves_of(const Schema& wanted) const;
  [[nodiscard]] Result<std::vector<int>> leaves_of(const arrow::Field& column) const;

  using BatchReaders = std::vector<std::unique_ptr<arrow::RecordBatchReader>>;

  /// Each gives some of the columns, in batches of the same rows.
  Result<BatchReaders> open_row_group(int group, const Schema& wanted);

  template <class Work>
  auto with_file_errors(const Work& work) const -> decltype(work());

  TableFiles& files_;
  TableFile file_;
  const Cancel& cancel_;
  PartitionValues partition_values_;
  std::unique_ptr<parquet::arrow::FileReader> reader_;
  // Arrow has one unit of INT96 for a whole reader. This one is null if the file has no INT96.
  std::unique_ptr<parquet::arrow::FileReader> microsecond_reader_;
  Schema schema_;
  std::vector<RowRange> row_groups_;
};

}  // namespace feedline::table
