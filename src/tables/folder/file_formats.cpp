#include "tables/folder/file_formats.h"

#include "tables/parquet/parquet_file.h"
#include "tables/readers/arrow_ipc.h"
#include "tables/readers/json_lines.h"

namespace feedline::table {
namespace {

constexpr std::uint64_t kSniffedBytes = 4 * kKiB;
constexpr std::string_view kParquetMagic = "PAR1";

/// A format that is known by the start of a file, or by the end of its name.
struct OtherFormat {
  std::string_view start;
  std::string_view suffix;
  std::string_view name;
  std::string_view advice;
};

constexpr std::string_view kByDuckDb = R"(Convert it, as with duckdb -c "COPY (FROM 'IN') TO 'OUT.parquet'")";
constexpr std::string_view kByMount =
    "Mount it instead, and start the job with `feedline run`, or convert it with pyarrow.parquet.write_table";

constexpr auto kOtherFormats = std::to_array<OtherFormat>({
    {"", ".csv", "CSV", kByDuckDb},
    {"", ".tsv", "TSV", kByDuckDb},
    {"", ".txt", "plain text",
     "Convert it, as with datasets.Dataset.from_text('IN').to_parquet('OUT.parquet')"},
    {"", ".xlsx", "an Excel workbook", kByDuckDb},
    {"", ".tar", "a tar archive", kByMount},
    {"", ".tfrecord", "TFRecord", kByMount},
    {"ORC", ".orc", "ORC",
     "Convert it, as with pyarrow.parquet.write_table(pyarrow.orc.read_table('IN'), 'OUT.parquet')"},
    {"Obj\x01", ".avro", "Avro", "Convert it, as with polars.read_avro('IN').write_parquet('OUT.parquet')"},
    {"FEA1", "", "version 1 of Feather",
     "Convert it, as with pandas.read_feather('IN').to_parquet('OUT.parquet')"},
    {"\x89HDF", ".h5", "HDF5", kByMount},
    {"\x93NUMPY", ".npy", "a NumPy array", kByMount},
    {"SQLite format", "", "a SQLite database",
     "Convert it, as with pandas.read_sql(...).to_parquet('OUT.parquet')"},
    {"PK\x03\x04", ".zip", "a zip archive", "Unpack it"},
    {"BZh", ".bz2", "compressed with bzip2", "Decompress it"},
    {"\xFD"
     "7zXZ",
     ".xz", "compressed with xz", "Decompress it"},
    {"\x1F\x8B", "", "compressed with gzip", "Decompress it, or name it .jsonl.gz if it is JSON Lines"},
    {"\x28\xB5\x2F\xFD", "", "compressed with zstd",
     "Decompress it, or name it .jsonl.zst if it is JSON Lines"},
    {"[", "", "a JSON array", kByDuckDb},
});

std::string_view without_compression(std::string_view name) {
  const bool is_compressed = name.ends_with(".gz") || name.ends_with(".zst") || name.ends_with(".zstd");
  return is_compressed ? name.substr(0, name.rfind('.')) : name;
}

}  // namespace

Result<FileFormat> format_of(TableFiles& files, const TableFile& file, const Cancel& cancel) {
  const std::string name = lower_case(file.key);
  const std::string_view plain = without_compression(name);
  if (name.ends_with(".parquet")) {
    return FileFormat::parquet;
  }
  if (plain.ends_with(".jsonl") || plain.ends_with(".ndjson") ||
      (plain != name && plain.ends_with(".json"))) {
    return FileFormat::json_lines;
  }
  // Parquet is read from its end, so looking there first fetches nothing that a filter would skip.
  std::string tail(std::min<std::uint64_t>(file.size, kParquetMagic.size()), '\0');
  FL_TRY(files.read(file, file.size - tail.size(), tail, cancel)
             .transform_error(with_context(files.name_of(file))));
  if (tail == kParquetMagic) {
    return FileFormat::parquet;
  }
  std::string head(std::min(file.size, kSniffedBytes), '\0');
  FL_TRY(files.read(file, 0, head, cancel).transform_error(with_context(files.name_of(file))));
  const std::string_view text = trim(head, " \t\r\n\xEF\xBB\xBF");
  // Its reader says what is wrong with a Parquet file that is cut short or encrypted.
  if (head.starts_with("PAR")) {
    return FileFormat::parquet;
  }
  if (head.starts_with("ARROW1") || head.starts_with("\xFF\xFF\xFF\xFF")) {
    return head.starts_with("ARROW1") ? FileFormat::arrow_file : FileFormat::arrow_stream;
  }
  if (text.starts_with('{') || (text.empty() && name.ends_with(".json"))) {
    return FileFormat::json_lines;
  }
  const auto* other = std::ranges::find_if(kOtherFormats, [&](const OtherFormat& format) {
    return (!format.suffix.empty() && plain.ends_with(format.suffix)) ||
           (!format.start.empty() && text.starts_with(format.start));
  });
  if (other == kOtherFormats.end()) {
    return fail(ErrorKind::failed,
                "{} is neither Parquet nor Arrow nor JSON Lines. Convert it to one of them, or leave it out "
                "with a glob",
                files.name_of(file));
  }
  return fail(ErrorKind::failed, "{} is {}, and a table is made of Parquet, Arrow or JSON Lines. {}",
              files.name_of(file), other->name, other->advice);
}

std::string_view name_of(FileFormat format) {
  return format == FileFormat::parquet      ? "Parquet"
         : format == FileFormat::json_lines ? "JSON Lines"
                                            : "Arrow";
}

Result<Schema> inspect_data_file(TableFiles& files, DataFile& data, const Cancel& cancel) {
  if (data.format == FileFormat::parquet) {
    return FL_TRY(ParquetFile::open(files, data, cancel)).schema();
  }
  // Small files arrive side by side, while the decoders are busy with others.
  files.prefetch(data.file, std::array{ByteRange{.length = kChunkBytes}}, cancel);
  const MemoryBudget::Allocation decoder = files.acquire_decoder(cancel);
  IndexedFile indexed = FL_TRY(catch_exceptions([&] {
                                 return data.format == FileFormat::json_lines
                                            ? index_json_lines(files, data.file, cancel)
                                            : index_arrow(files, data, cancel);
                               }).transform_error(with_context(files.name_of(data.file))));
  data.segments = std::move(indexed.segments);
  return indexed.schema;
}

Result<std::unique_ptr<DataFileReader>> open_data_file(TableFiles& files, const DataFile& data,
                                                       const Cancel& cancel) {
  if (data.format == FileFormat::parquet) {
    return std::make_unique<ParquetFile>(FL_TRY(ParquetFile::open(files, data, cancel)));
  }
  return std::make_unique<SegmentedFile>(files, data, cancel);
}

}  // namespace feedline::table
