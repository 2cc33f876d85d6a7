// The file of one piece in the disk cache. It is an Arrow IPC file whose footer also records where each batch
// ends. The row checksums lie between the last batch and the footer, where Arrow's readers don't look.
#pragma once

#include "base/mutex.h"
#include "disk_cache/local_object_writer.h"
#include "disk_cache/mapped_object.h"
#include "tables/columns/arrow_types.h"
#include "tables/plan/table_plan.h"
#include "tables/storage/row_checksums.h"

namespace arrow::ipc {
class RecordBatchFileReader;
class RecordBatchWriter;
}  // namespace arrow::ipc

namespace feedline::table {

/// Writes a piece into the disk cache. It merges small batches. Not thread-safe.
class PieceWriter {
 public:
  static Result<std::unique_ptr<PieceWriter>> open(DiskCache& disk_cache, const std::string& origin,
                                                   const std::string& key, const arrow::Schema& schema);
  PieceWriter(PieceWriter&&) = delete;
  ~PieceWriter();

  Result<> add(const Batch& batch);
  Result<Object> finish(WallTime pinned_until);

 private:
  PieceWriter(DiskCache& disk_cache, const std::string& origin, const std::string& key)
      : object_writer_(disk_cache, origin, key) {}
  Result<> flush();

  LocalObjectWriter object_writer_;
  RowChecksumBuilder checksums_;
  Schema schema_;
  std::shared_ptr<arrow::KeyValueMetadata> footer_;
  std::shared_ptr<arrow::ipc::RecordBatchWriter> writer_;
  arrow::RecordBatchVector buffered_;
  std::uint64_t buffered_rows_ = 0;
  std::uint64_t buffered_bytes_ = 0;
  std::uint64_t rows_ = 0;
  std::string batch_ends_;
};

/// When a whole batch is verified: at every read, or only at the first. With `once`, the caller must verify
/// each row against the batch's `checksums`.
enum class Verification : std::uint8_t { always, once };

/// A batch within a piece's file.
struct StoredBatch {
  Batch batch;    ///< Holds a reference to the mapping.
  RowRange rows;  ///< Numbered within the table.
  std::uint64_t bytes = 0;
  RowChecksums checksums;
};

/// Reads a piece through a memory mapping. An error means that the cached file is missing or damaged.
/// Thread-safe.
class PieceReader {
 public:
  static Result<std::shared_ptr<PieceReader>> open(DiskCache& disk_cache, const Object& object,
                                                   RowRange rows);

  /// The batch that holds a row of the table.
  Result<StoredBatch> batch_containing(std::uint64_t row, Verification verification);

  [[nodiscard]] bool has_changed() const { return mapped_->has_changed(); }

 private:
  struct BatchSlot {
    StoredBatch stored;  // Without its `batch`.
    std::uint64_t offset = 0;
  };

  std::shared_ptr<const MappedObject> mapped_;
  std::vector<BatchSlot> slots_;

  Mutex mutex_;
  std::shared_ptr<arrow::ipc::RecordBatchFileReader> reader_ FL_GUARDED_BY(mutex_);
  // For each slot, the batch once it has been read with `Verification::once`.
  std::vector<Batch> verified_ FL_GUARDED_BY(mutex_);
};

}  // namespace feedline::table
