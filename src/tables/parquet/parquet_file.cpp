#include "tables/parquet/parquet_file.h"

#include <arrow/api.h>
#include <parquet/arrow/reader.h>
#include <parquet/arrow/schema.h>
#include <parquet/column_reader.h>
#include <parquet/exception.h>
#include <parquet/size_statistics.h>

#include <ranges>

#include "tables/columns/field_metadata.h"
#include "tables/parquet/parquet_statistics.h"
#include "tables/readers/cached_input.h"

namespace feedline::table {
namespace {

/// The read buffer of each column. Without it, a row group's whole column would be in memory.
constexpr std::int64_t kColumnBufferBytes = 128 * kKiB;

/// Limits a batch, because dictionary-encoded text can be far larger than its estimate.
constexpr std::uint64_t kMaxDecodedRows = 8192;

void add_leaves(const parquet::arrow::SchemaField& field, std::vector<int>& leaves) {
  if (field.is_leaf()) {
    leaves.push_back(field.column_index);
  }
  for (const parquet::arrow::SchemaField& child : field.children) {
    add_leaves(child, leaves);
  }
}

std::uint64_t decoded_bytes(const parquet::ColumnChunkMetaData& chunk, const arrow::DataType& type) {
  if (arrow::is_fixed_width(type.id()) && type.id() != arrow::Type::DICTIONARY) {
    return chunk.num_values() * type.bit_width() / 8;
  }
  const auto sizes = chunk.size_statistics();
  const std::optional<std::int64_t> text = sizes ? sizes->unencoded_byte_array_data_bytes : std::nullopt;
  return text ? *text + (chunk.num_values() * sizeof(std::int32_t)) : chunk.total_uncompressed_size();
}

ByteRange range_of(const parquet::ColumnChunkMetaData& chunk) {
  const bool has_dictionary = chunk.has_dictionary_page() && chunk.dictionary_page_offset() > 0;
  return {.offset = static_cast<std::uint64_t>(has_dictionary ? chunk.dictionary_page_offset()
                                                              : chunk.data_page_offset()),
          .length = static_cast<std::uint64_t>(chunk.total_compressed_size())};
}

Int96Fit fit_of(const parquet::Int96& value) {
  const std::int64_t julian_day = value.value[2];
  const auto nanoseconds = static_cast<std::int64_t>(parquet::DecodeInt96Timestamp(value).nanoseconds);
  __extension__ using Wide = __int128;
  const Wide total =
      (Wide{julian_day - parquet::kJulianToUnixEpochDays} * parquet::kNanosecondsPerDay) + nanoseconds;
  const auto fits = [](Wide number) { return number >= INT64_MIN && number <= INT64_MAX; };
  constexpr int kNanosecondsPerMicrosecond = 1000;
  // Arrow treats day 0 as null, and converts a negative time of day correctly only to nanoseconds.
  return {
      .nanosecond_range = fits(total),
      .microsecond_range = fits(total / kNanosecondsPerMicrosecond) && julian_day != 0 && nanoseconds >= 0,
      .has_nanosecond_digits = nanoseconds % kNanosecondsPerMicrosecond != 0};
}

/// The columns of the next batch of each reader, as one batch. Null if the readers disagree or have ended.
Result<Batch> next_of_all(std::span<const std::unique_ptr<arrow::RecordBatchReader>> readers) {
  arrow::FieldVector fields;
  arrow::ArrayVector columns;
  std::optional<std::int64_t> rows;
  for (const auto& reader : readers) {
    const Batch next = FL_TRY(from_arrow(reader->Next()));
    if (!next || rows.value_or(next->num_rows()) != next->num_rows()) {
      return nullptr;
    }
    rows = next->num_rows();
    fields.append_range(next->schema()->fields());
    columns.append_range(next->columns());
  }
  return arrow::RecordBatch::Make(arrow::schema(std::move(fields)), rows.value_or(0), std::move(columns));
}

}  // namespace

Int96Fit& Int96Fit::operator&=(Int96Fit other) {
  nanosecond_range = nanosecond_range && other.nanosecond_range;
  microsecond_range = microsecond_range && other.microsecond_range;
  has_nanosecond_digits = has_nanosecond_digits || other.has_nanosecond_digits;
  return *this;
}

ParquetFile::ParquetFile(TableFiles& files, const TableFile& file, const Cancel& cancel)
    : files_(files), file_(file), cancel_(cancel) {}
ParquetFile::ParquetFile(ParquetFile&&) noexcept = default;
ParquetFile::~ParquetFile() = default;

template <class Work>
auto ParquetFile::with_file_errors(const Work& work) const -> decltype(work()) {
  return catch_exceptions(work).transform_error([&](Error error) {
    // Parquet's reader passes on only the text of some errors.
    error.kind = cancel_() ? ErrorKind::cancelled : error.kind;
    return with_context(files_.name_of(file_))(std::move(error));
  });
}

Result<ParquetFile> ParquetFile::open(TableFiles& files, const DataFile& data, const Cancel& cancel) {
  ParquetFile file(files, data.file, cancel);
  FL_TRY(file.with_file_errors([&]() -> Result<> {
    file.partition_values_ = FL_TRY(decode_partition_values(data.constants));
    parquet::ReaderProperties reader_properties(files.memory_pool());
    reader_properties.enable_buffered_stream();
    reader_properties.set_buffer_size(kColumnBufferBytes);
    reader_properties.set_page_checksum_verification(true);
    parquet::ArrowReaderProperties columns(false);
    columns.set_pre_buffer(false);
    columns.set_arrow_extensions_enabled(true);
    parquet::arrow::FileReaderBuilder builder;
    builder.memory_pool(files.memory_pool());
    const auto input = std::make_shared<CachedInput>(files, data.file, cancel);
    FL_TRY(from_arrow(builder.Open(input, reader_properties)));
    const auto metadata = builder.raw_reader()->metadata();
    if (metadata->is_encryption_algorithm_set()) {
      return fail(ErrorKind::failed, "it is encrypted, which is not supported");
    }
    file.reader_ = FL_TRY(from_arrow(builder.properties(columns)->Build()));
    if (std::ranges::any_of(std::views::iota(0, metadata->num_columns()), [&](int leaf) {
          return metadata->schema()->Column(leaf)->physical_type() == parquet::Type::INT96;
        })) {
      columns.set_coerce_int96_timestamp_unit(arrow::TimeUnit::MICRO);
      FL_TRY(from_arrow(builder.Open(input, reader_properties, metadata)));
      file.microsecond_reader_ = FL_TRY(from_arrow(builder.properties(columns)->Build()));
    }
    for (int group = 0; group < metadata->num_row_groups(); ++group) {
      const std::int64_t count = metadata->RowGroup(group)->num_rows();
      if (count < 0) {
        return fail(ErrorKind::failed, "its footer is damaged");
      }
      file.add_row_group(count);
    }
    return from_arrow(file.reader_->GetSchema(&file.schema_));
  }));
  return file;
}

ColumnBounds ParquetFile::bounds_of(int group, const arrow::Field& column) const {
  const auto find = [&]() -> Result<ColumnBounds> {
    const std::optional<int> index = FL_TRY(find_in_file(schema_->fields(), column, partition_values_));
    if (!index) {
      return value_of_missing_field(column, partition_values_).transform(ColumnBounds::of_constant);
    }
    const parquet::arrow::SchemaField& field = reader_->manifest().schema_fields.at(*index);
    if (!field.is_leaf()) {
      return ColumnBounds();
    }
    return bounds_in_chunk(*reader_->parquet_reader()->metadata(), group, field.column_index,
                           plain_field(field.field)->type(), column.type());
  };
  return catch_exceptions(find).value_or(ColumnBounds());
}

bool ParquetFile::is_all_null(const arrow::Field& column) const {
  return !find_in_file(schema_->fields(), column, partition_values_).value_or(0) &&
         value_of_missing_field(column, partition_values_).transform([](const Scalar& value) {
           return value->is_valid;
         }) == false;
}

Result<Int96Fit> ParquetFile::int96_fit(int group, const arrow::Field& column) const {
  return with_file_errors([&]() -> Result<Int96Fit> {
    Int96Fit fit;
    parquet::ParquetFileReader& file = *reader_->parquet_reader();
    for (const int leaf : FL_TRY(leaves_of(column))) {
      if (file.metadata()->schema()->Column(leaf)->physical_type() != parquet::Type::INT96) {
        continue;
      }
      files_.prefetch(file_, std::array{range_of(*file.metadata()->RowGroup(group)->ColumnChunk(leaf))},
                      cancel_);
      const auto reader = std::static_pointer_cast<parquet::Int96Reader>(file.RowGroup(group)->Column(leaf));
      std::vector<parquet::Int96> values(kMaxDecodedRows);
      std::vector<std::int16_t> definitions(values.size());
      std::vector<std::int16_t> repetitions(values.size());
      for (std::int64_t count = 0; reader->ReadBatch(std::ssize(values), definitions.data(),
                                                     repetitions.data(), values.data(), &count) > 0;) {
        FL_TRY(cancel_() ? cancelled() : Result<>());
        for (const parquet::Int96& value : std::span(values).first(count)) {
          fit &= fit_of(value);
        }
      }
    }
    return fit;
  });
}

Result<std::uint64_t> ParquetFile::estimate_bytes(int group, const Schema& wanted) const {
  return with_file_errors([&]() -> Result<std::uint64_t> {
    const auto metadata = reader_->parquet_reader()->metadata()->RowGroup(group);
    std::uint64_t bytes = 0;
    for (const int leaf : FL_TRY(leaves_of(wanted))) {
      bytes += decoded_bytes(*metadata->ColumnChunk(leaf),
                             *reader_->manifest().column_index_to_field.at(leaf)->field->type());
    }
    return bytes;
  });
}

Result<std::vector<ByteRange>> ParquetFile::ranges_of(int group, const Schema& wanted) const {
  return with_file_errors([&]() -> Result<std::vector<ByteRange>> {
    const auto metadata = reader_->parquet_reader()->metadata()->RowGroup(group);
    std::vector<ByteRange> ranges;
    for (const int leaf : FL_TRY(leaves_of(wanted))) {
      ranges.push_back(range_of(*metadata->ColumnChunk(leaf)));
    }
    return ranges;
  });
}

Result<ParquetFile::BatchReaders> ParquetFile::open_row_group(int group, const Schema& wanted) {
  const std::uint64_t row_bytes =
      (FL_TRY(estimate_bytes(group, wanted)) / std::max(positions_of(group).count, 1UL)) + 1;
  std::map<parquet::arrow::FileReader*, std::vector<int>> leaves{{reader_.get(), {}}};
  for (const Field& column : wanted->fields()) {
    const bool in_microseconds = has_int96() && has_int96_in_microseconds(*column);
    // Arrow would let an out-of-range value wrap around. A plan from a release that didn't choose units may
    // contain one.
    if (has_int96() && !in_microseconds && !FL_TRY(int96_fit(group, *column)).nanosecond_range) {
      return fail(ErrorKind::failed,
                  "{}: the column {} has INT96 timestamps outside the years 1677 to 2262, and is read in "
                  "nanoseconds. Load the table again",
                  files_.name_of(file_), printable(column->name()));
    }
    leaves[(in_microseconds ? microsecond_reader_ : reader_).get()].append_range(
        FL_TRY(with_file_errors([&] { return leaves_of(*column); })));
  }
  return with_file_errors([&]() -> Result<BatchReaders> {
    BatchReaders readers;
    for (const auto& [reader, reader_leaves] : leaves) {
      reader->set_batch_size(
          static_cast<std::int64_t>(std::clamp(kBatchBytes / row_bytes, 1UL, kMaxDecodedRows)));
      readers.push_back(FL_TRY(from_arrow(reader->GetRecordBatchReader({group}, reader_leaves))));
    }
    return readers;
  });
}

Result<> ParquetFile::scan(int group, const Schema& wanted, const Visitor& visit) {
  const RowRange all = positions_of(group);
  const BatchReaders readers = FL_TRY(open_row_group(group, wanted));
  for (RowRange done{.first = all.first}; done.end() < all.end();) {
    const Batch decoded = FL_TRY(with_file_errors([&]() -> Result<Batch> {
      Batch next = FL_TRY(cancel_() ? cancelled() : next_of_all(readers));
      if (!next || done.end() + next->num_rows() > all.end()) {
        return fail(ErrorKind::failed, "a row group does not have the rows that the footer says");
      }
      FL_TRY(from_arrow(next->Validate()));
      return next;
    }));
    for (const Batch& slice : slices_of(decoded)) {
      const Batch batch =
          FL_TRY(with_file_errors([&] { return conform_to_schema(*slice, wanted, partition_values_); }));
      done = {.first = done.end(), .count = static_cast<std::uint64_t>(batch->num_rows())};
      if (!FL_TRY(visit(batch, done))) {
        return {};
      }
    }
  }
  return {};
}

Result<> ParquetFile::scan_all(const Schema& wanted, const Visitor& visit) {
  for (int group = 0; group < row_group_count(); ++group) {
    files_.prefetch(file_, FL_TRY(ranges_of(group, wanted)), cancel_);
    FL_TRY(scan(group, wanted, visit));
  }
  return {};
}

Result<std::vector<int>> ParquetFile::leaves_of(const Schema& wanted) const {
  std::vector<int> leaves;
  for (const Field& field : wanted->fields()) {
    leaves.append_range(FL_TRY(leaves_of(*field)));
  }
  return leaves;
}

Result<std::vector<int>> ParquetFile::leaves_of(const arrow::Field& column) const {
  std::vector<int> leaves;
  if (const std::optional<int> index = FL_TRY(find_in_file(schema_->fields(), column, partition_values_))) {
    add_leaves(reader_->manifest().schema_fields.at(*index), leaves);
  }
  return leaves;
}

}  // namespace feedline::table
