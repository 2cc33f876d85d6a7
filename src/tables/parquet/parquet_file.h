// This folder reads one Parquet file, with its statistics and its INT96 timestamps, for plain tables and
// Iceberg.
#pragma once

#include "tables/columns/schema_evolution.h"
#include "tables/readers/data_file_reader.h"

namespace parquet::arrow {
class FileReader;
}

namespace feedline::table {

/// Which units can represent a set of INT96 timestamps. See int96.h.
struct Int96Fit {
  bool nanosecond_range = true;
  bool microsecond_range = true;
  bool has_nanosecond_digits = false;

  Int96Fit& operator&=(Int96Fit other);
};

class ParquetFile final : public DataFileReader {
 public:
  /// `files` and `cancel` must outlive it.
  static Result<ParquetFile> open(TableFiles& files, const DataFile& data, const Cancel& cancel);
  ParquetFile(ParquetFile&&) noexcept;
  ~ParquetFile() override;

  /// The file's schema, which may differ from the table's.
  [[nodiscard]] const Schema& schema() const { return schema_; }

  [[nodiscard]] bool may_match(int group, const Filter& filter) const override {
    return filter.may_match([&](const arrow::Field& column) { return bounds_of(group, column); });
  }

  /// Whether the file lacks the column, and neither a partition value nor a default replaces it.
  [[nodiscard]] bool is_all_null(const arrow::Field& column) const;

  [[nodiscard]] bool has_int96() const { return microsecond_reader_ != nullptr; }

  /// Reads those of the column's values that are INT96, at any depth.
  [[nodiscard]] Result<Int96Fit> int96_fit(int group, const arrow::Field& column) const;

  [[nodiscard]] Result<std::uint64_t> estimate_bytes(int group, const Schema& wanted) const override;
  [[nodiscard]] Result<std::vector<ByteRange>> ranges_of(int group, const Schema& wanted) const override;
  Result<> scan(int group, const Schema& wanted, const Visitor& visit) override;

  /// Scans every row group, and prefetches each before decoding it.
  Result<> scan_all(const Schema& wanted, const Visitor& visit);

 private:
  ParquetFile(TableFiles& files, const TableFile& file, const Cancel& cancel);

  [[nodiscard]] ColumnBounds bounds_of(int group, const arrow::Field& column) const;

  // The indexes of the Parquet leaf columns that store these columns.
  [[nodiscard]] Result<std::vector<int>> leaves_of(const Schema& wanted) const;
  [[nodiscard]] Result<std::vector<int>> leaves_of(const arrow::Field& column) const;

  using BatchReaders = std::vector<std::unique_ptr<arrow::RecordBatchReader>>;

  /// Each reader yields some of the columns, and their batches cover the same rows.
  Result<BatchReaders> open_row_group(int group, const Schema& wanted);

  /// Runs `work`, turns its exceptions into errors, and adds the file's name to each error.
  template <class Work>
  auto with_file_errors(const Work& work) const -> decltype(work());

  TableFiles& files_;
  TableFile file_;
  const Cancel& cancel_;
  PartitionValues partition_values_;
  std::unique_ptr<parquet::arrow::FileReader> reader_;
  // Arrow has one INT96 unit for a whole reader, hence a second reader. Null if the file has no INT96.
  std::unique_ptr<parquet::arrow::FileReader> microsecond_reader_;
  Schema schema_;
};

}  // namespace feedline::table
