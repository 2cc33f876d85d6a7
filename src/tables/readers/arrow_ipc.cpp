#include "tables/readers/arrow_ipc.h"

#include <arrow/api.h>
#include <arrow/ipc/reader.h>
#include <arrow/util/byte_size.h>

#include "tables/readers/cached_input.h"

namespace feedline::table {
namespace {

bool has_dictionary(const arrow::DataType& type) {
  const auto* extension = dynamic_cast<const arrow::ExtensionType*>(&type);
  return type.id() == arrow::Type::DICTIONARY ||
         (extension != nullptr && has_dictionary(*extension->storage_type())) ||
         std::ranges::any_of(type.fields(),
                             [](const Field& field) { return has_dictionary(*field->type()); });
}

/// Reads the batches of either format in their order.
class IpcReader {
 public:
  static Result<IpcReader> open(TableFiles& files, const DataFile& data, const Cancel& cancel) {
    IpcReader reader;
    reader.input_ = std::make_shared<CachedInput>(files, data.file, cancel);
    reader.size_ = data.file.size;
    arrow::ipc::IpcReadOptions options;
    options.use_threads = false;
    options.memory_pool = files.memory_pool();
    if (data.format == FileFormat::arrow_file) {
      reader.file_ = FL_TRY(from_arrow(arrow::ipc::RecordBatchFileReader::Open(reader.input_, options)));
    } else {
      reader.stream_ = FL_TRY(from_arrow(arrow::ipc::RecordBatchStreamReader::Open(reader.input_, options)));
    }
    return reader;
  }

  [[nodiscard]] Schema schema() const { return file_ ? file_->schema() : stream_->schema(); }
  void read_ahead() { input_->read_ahead(); }

  /// In a stream, a batch depends on the dictionaries that come before it.
  [[nodiscard]] bool can_seek() const {
    return file_ || !has_dictionary(*arrow::struct_(schema()->fields()));
  }

  void seek(const Segment& segment) {
    next_batch_ = segment.first_batch;
    std::ignore = input_->Seek(static_cast<std::int64_t>(segment.offset));
  }

  /// Where the next batch begins. For a file that is an estimate, and only serves to prefetch.
  [[nodiscard]] std::uint64_t position() const {
    return file_ ? size_ / std::max(file_->num_record_batches(), 1) * next_batch_ : input_->Tell().ValueOr(0);
  }

  /// Null at the end. Arrow trusts a batch's offsets, so they are checked here.
  Result<Batch> next() {
    if (file_ && next_batch_ >= file_->num_record_batches()) {
      return nullptr;
    }
    Batch batch = FL_TRY(from_arrow(file_ ? file_->ReadRecordBatch(next_batch_++) : stream_->Next()));
    FL_TRY(batch ? from_arrow(batch->ValidateFull()) : Result<>());
    return batch;
  }

 private:
  std::shared_ptr<CachedInput> input_;
  std::shared_ptr<arrow::ipc::RecordBatchFileReader> file_;
  std::shared_ptr<arrow::RecordBatchReader> stream_;
  std::uint64_t size_ = 0;
  int next_batch_ = 0;
};

}  // namespace

Result<IndexedFile> index_arrow(TableFiles& files, const DataFile& data, const Cancel& cancel) {
  IpcReader reader = FL_TRY(IpcReader::open(files, data, cancel));
  reader.read_ahead();
  const bool can_seek = reader.can_seek();
  Segmenter segmenter(reader.position());
  while (const Batch batch = FL_TRY(cancel() ? Result<Batch>(cancelled()) : reader.next())) {
    segmenter.add(batch->num_rows(), arrow::util::ReferencedBufferSize(*batch).ValueOr(0), reader.position(),
                  can_seek);
  }
  // Two streams may have been joined into one file, and the reader stops at the end of the first.
  if (data.format == FileFormat::arrow_stream && reader.position() < data.file.size) {
    return fail(ErrorKind::failed, "it has {} after the end of its Arrow stream",
                format_size(data.file.size - reader.position()));
  }
  return IndexedFile{.schema = reader.schema(), .segments = segmenter.take()};
}

Result<> read_arrow_segment(TableFiles& files, const DataFile& data, const Segment& segment,
                            const DecodedSink& sink, const Cancel& cancel) {
  IpcReader reader = FL_TRY(IpcReader::open(files, data, cancel));
  reader.seek(segment);
  while (const Batch batch = FL_TRY(reader.next())) {
    if (!FL_TRY(sink(batch))) {
      break;
    }
  }
  return {};
}

}  // namespace feedline::table
