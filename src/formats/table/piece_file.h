// A piece in the store. It is an Arrow IPC file, whose footer also says where each batch ends. The checksums
// of its lines lie between the last batch and the footer, where no reader of Arrow looks.
#pragma once

#include "base/mutex.h"
#include "cache/store/deposit.h"
#include "cache/store/mapped_object.h"
#include "formats/table/arrow.h"
#include "formats/table/lines.h"
#include "formats/table/plan.h"

namespace arrow::ipc {
class RecordBatchFileReader;
class RecordBatchWriter;
}  // namespace arrow::ipc

namespace feedline::table {

/// It joins small batches and cuts large ones. It is for one thread.
class PieceWriter {
 public:
  static Result<std::unique_ptr<PieceWriter>> open(Store& store, const arrow::Schema& schema);
  PieceWriter(PieceWriter&&) = delete;
  ~PieceWriter();

  Result<> add(const Batch& batch);
  Result<Object> finish(const std::string& origin, const std::string& key, WallTime pinned_until);

 private:
  explicit PieceWriter(Store& store) : deposit_(store) {}
  Result<> flush();

  Deposit deposit_;
  LineSums sums_;
  Schema schema_;
  std::shared_ptr<arrow::KeyValueMetadata> footer_;
  std::shared_ptr<arrow::ipc::RecordBatchWriter> writer_;
  arrow::RecordBatchVector waiting_;
  std::uint64_t waiting_rows_ = 0;
  std::uint64_t waiting_bytes_ = 0;
  std::uint64_t rows_ = 0;
  std::string ends_;
};

/// Its errors mean that the store's copy is missing or damaged. Thread-safe.
class PieceReader {
 public:
  /// Of a whole batch. Whoever asks for `once` has to check each row by the part's lines.
  enum class Check : std::uint8_t { always, once };

  struct Part {
    Batch batch;  ///< It keeps the mapping.
    Rows rows;    ///< Of the table.
    std::uint64_t bytes = 0;
    Lines lines;
  };

  static Result<std::shared_ptr<PieceReader>> open(Store& store, const Object& object, Rows rows);

  /// The batch that holds a row of the table.
  Result<Part> part_with(std::uint64_t row, Check check);

  [[nodiscard]] bool has_changed() const { return mapped_->has_changed(); }

 private:
  struct Slot {
    Part part;
    std::uint64_t offset = 0;
  };

  std::shared_ptr<const MappedObject> mapped_;

  Mutex mutex_;  // Guards the reader, and each slot's batch.
  std::shared_ptr<arrow::ipc::RecordBatchFileReader> reader_;
  std::vector<Slot> slots_;
};

}  // namespace feedline::table
