#pragma once

#include <arrow/io/interfaces.h>

#include "tables/columns/arrow_types.h"
#include "tables/plan/table_files.h"

namespace feedline::table {

/// A table's file for Arrow's readers. `files` and `cancel` must outlive it.
class CachedInput : public arrow::io::RandomAccessFile {
 public:
  CachedInput(TableFiles& files, TableFile file, const Cancel& cancel)
      : files_(files), file_(std::move(file)), cancel_(cancel), end_(file_.size) {}

  /// Makes `Read` end at this offset.
  void set_end(std::uint64_t end) { end_ = end; }

  /// Makes each read prefetch what follows it, for a reader that goes through the whole file.
  void read_ahead() { prefetched_until_ = 0; }

  arrow::Result<std::int64_t> GetSize() override { return file_.size; }
  arrow::Result<std::int64_t> ReadAt(std::int64_t position, std::int64_t count, void* out) override;
  arrow::Result<std::shared_ptr<arrow::Buffer>> ReadAt(std::int64_t position, std::int64_t count) override;
  arrow::Result<std::int64_t> Read(std::int64_t count, void* out) override;
  arrow::Result<std::shared_ptr<arrow::Buffer>> Read(std::int64_t count) override;
  arrow::Status Seek(std::int64_t position) override;
  [[nodiscard]] arrow::Result<std::int64_t> Tell() const override { return position_; }
  arrow::Status Close() override { return {}; }
  [[nodiscard]] bool closed() const override { return false; }

 private:
  /// Moves the position on by up to `count`, and returns how far.
  std::int64_t advance(std::int64_t count);

  TableFiles& files_;
  const TableFile file_;
  const Cancel& cancel_;
  std::uint64_t position_ = 0;
  std::uint64_t end_;
  std::uint64_t prefetched_until_ = UINT64_MAX;
};

}  // namespace feedline::table
