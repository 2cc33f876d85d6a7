#include "tables/storage/piece_file.h"

#include <arrow/api.h>
#include <arrow/io/memory.h>
#include <arrow/ipc/reader.h>
#include <arrow/ipc/writer.h>
#include <arrow/util/byte_size.h>

#include "base/packing.h"
#include "tables/columns/field_metadata.h"
#include "tables/readers/data_file_reader.h"

namespace feedline::table {
namespace {

/// The value has "ROWS:BYTES " for each batch, both counted from the start of the file to the batch's end.
constexpr const char* kEndsKey = "feedline:ends";

constexpr std::uint64_t kMaxBatchRows = 65'536;

/// Stops a reader that treats the file as an IPC stream. Its 8 bytes preserve the file's alignment.
constexpr std::uint64_t kIpcEndOfStream = 0xFFFF'FFFF;

/// An IPC file ends with the size of its footer, and then "ARROW1".
constexpr std::uint64_t kIpcTailBytes = 10;

class PieceOutputStream : public arrow::io::OutputStream {
 public:
  PieceOutputStream(LocalObjectWriter& object_writer, RowChecksumBuilder& checksums)
      : object_writer_(object_writer), checksums_(checksums) {}

  using OutputStream::Write;
  arrow::Status Write(const void* data, std::int64_t size) override {
    const std::string_view bytes(static_cast<const char*>(data), size);
    checksums_.add(bytes);
    return to_arrow_status(object_writer_.append(bytes));
  }
  [[nodiscard]] arrow::Result<std::int64_t> Tell() const override { return object_writer_.size(); }
  arrow::Status Close() override { return {}; }
  [[nodiscard]] bool closed() const override { return false; }

 private:
  LocalObjectWriter& object_writer_;
  RowChecksumBuilder& checksums_;
};

class MappedBuffer : public arrow::Buffer {
 public:
  explicit MappedBuffer(std::shared_ptr<const MappedObject> mapped)
      : Buffer(mapped->bytes()), mapped_(std::move(mapped)) {}

 private:
  const std::shared_ptr<const MappedObject> mapped_;
};

std::unexpected<Error> damaged_piece() {
  return fail(ErrorKind::not_found, "a checksum does not match");
}

}  // namespace

PieceWriter::~PieceWriter() = default;

Result<std::unique_ptr<PieceWriter>> PieceWriter::open(DiskCache& disk_cache, const std::string& origin,
                                                       const std::string& key, const arrow::Schema& schema) {
  std::unique_ptr<PieceWriter> piece(new PieceWriter(disk_cache, origin, key));
  piece->schema_ = arrow::schema(transform_fields(schema.fields(), without_metadata));
  piece->footer_ = std::make_shared<arrow::KeyValueMetadata>();
  piece->writer_ = FL_TRY(from_arrow(arrow::ipc::MakeFileWriter(
      std::make_shared<PieceOutputStream>(piece->object_writer_, piece->checksums_), piece->schema_,
      arrow::ipc::IpcWriteOptions::Defaults(), piece->footer_)));
  return piece;
}

Result<> PieceWriter::add(const Batch& batch) {
  const std::uint64_t bytes = arrow::util::ReferencedBufferSize(*batch).ValueOr(kBatchBytes);
  // Merging would copy a large batch, which may be one huge row.
  FL_TRY(bytes > kBatchBytes && !buffered_.empty() ? flush() : Result<>());
  buffered_.push_back(arrow::RecordBatch::Make(schema_, batch->num_rows(), batch->column_data()));
  buffered_rows_ += batch->num_rows();
  buffered_bytes_ += bytes;
  return buffered_bytes_ >= kBatchBytes / 2 || buffered_rows_ >= kMaxBatchRows ? flush() : Result<>();
}

Result<Object> PieceWriter::finish(WallTime pinned_until) {
  FL_TRY(buffered_.empty() ? Result<>() : flush());
  std::string trailer = pack(kIpcEndOfStream) + checksums_.finish();
  trailer.resize(arrow::bit_util::RoundUpToMultipleOf8(std::ssize(trailer)));
  FL_TRY(object_writer_.append(trailer));
  footer_->Append(kEndsKey, batch_ends_);
  FL_TRY(from_arrow(writer_->Close()));
  return object_writer_.finish(pinned_until);
}

Result<> PieceWriter::flush() {
  const Batch batch = buffered_.size() == 1 ? buffered_.front()
                                            : FL_TRY(from_arrow(arrow::ConcatenateRecordBatches(buffered_)));
  FL_TRY(from_arrow(writer_->WriteRecordBatch(*batch)));
  rows_ += std::exchange(buffered_rows_, 0);
  buffered_bytes_ = 0;
  buffered_.clear();
  batch_ends_ += format_text("{}:{} ", rows_, object_writer_.size());
  return {};
}

Result<std::shared_ptr<PieceReader>> PieceReader::open(DiskCache& disk_cache, const Object& object,
                                                       RowRange rows) {
  auto piece = std::make_shared<PieceReader>();
  piece->mapped_ = FL_TRY(MappedObject::open(disk_cache, object));
  const MappedObject& mapped = *piece->mapped_;
  if (!mapped.is_intact(object.size - kIpcTailBytes, kIpcTailBytes)) {
    return damaged_piece();
  }
  std::string_view tail = mapped.bytes().substr(object.size - kIpcTailBytes);
  const std::uint64_t footer_bytes = *unpack<std::uint32_t>(tail);
  if (!mapped.is_intact(object.size - kIpcTailBytes - footer_bytes, footer_bytes)) {
    return damaged_piece();
  }
  arrow::ipc::IpcReadOptions options;
  options.use_threads = false;
  const MutexLock lock(piece->mutex_);
  piece->reader_ = FL_TRY(from_arrow(arrow::ipc::RecordBatchFileReader::Open(
      std::make_shared<arrow::io::BufferReader>(std::make_shared<MappedBuffer>(piece->mapped_)), options)));
  const std::string ends = FL_TRY(from_arrow(piece->reader_->metadata()->Get(kEndsKey)));
  BatchSlot slot{.stored = {.rows = {.first = rows.first}}};
  for (const std::string_view end : split(trim(ends), ' ')) {
    const auto number = [&](std::size_t index) {
      return parse_number<std::uint64_t>(split(end, ':').at(index)).value_or(0);
    };
    slot.offset += slot.stored.bytes;
    slot.stored.bytes = number(1) - slot.offset;
    slot.stored.rows = {.first = slot.stored.rows.end(),
                        .count = rows.first + number(0) - slot.stored.rows.end()};
    piece->slots_.push_back(slot);
  }
  if (slot.stored.rows.end() != rows.end()) {
    return damaged_piece();
  }
  const std::uint64_t end = slot.offset + slot.stored.bytes;
  for (BatchSlot& one : piece->slots_) {
    one.stored.checksums = {mapped.bytes().substr(0, end),
                            mapped.bytes().substr(end + sizeof(kIpcEndOfStream))};
  }
  piece->verified_.resize(piece->slots_.size());
  return piece;
}

Result<StoredBatch> PieceReader::batch_containing(std::uint64_t row, Verification verification) {
  const auto slot =
      std::ranges::upper_bound(slots_, row, {}, [](const BatchSlot& one) { return one.stored.rows.end(); });
  const auto index = static_cast<std::size_t>(slot - slots_.begin());
  StoredBatch stored = slot->stored;
  const MutexLock lock(mutex_);
  if (verification == Verification::always || !verified_[index]) {
    const MutexUnlock unlocked(mutex_);
    if (!mapped_->is_intact(slot->offset, stored.bytes)) {
      return damaged_piece();
    }
  }
  stored.batch = verified_[index] ? verified_[index]
                                  : FL_TRY(from_arrow(reader_->ReadRecordBatch(static_cast<int>(index))));
  if (verification == Verification::once) {
    verified_[index] = stored.batch;
  }
  return stored;
}

}  // namespace feedline::table
