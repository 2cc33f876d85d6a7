#include "tables/readers/json_lines.h"

#include <arrow/api.h>
#include <arrow/io/compressed.h>
#include <arrow/io/memory.h>
#include <arrow/json/api.h>
#include <arrow/util/byte_size.h>
#include <arrow/util/compression.h>

#include "tables/columns/field_metadata.h"
#include "tables/readers/cached_input.h"

namespace feedline::table {
namespace {

/// Arrow's parser counts a block's bytes in 32 bits.
constexpr std::uint64_t kMaxLineBytes = kGiB;

/// Arrow recurses into nested values, and its IPC format allows no more.
constexpr int kMaxJsonDepth = 60;

constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

using TextBuffer = std::shared_ptr<arrow::Buffer>;

/// Cuts a file, or a segment of one, into blocks of whole lines.
class LineBlocks {
 public:
  static Result<LineBlocks> open(TableFiles& files, const TableFile& file, std::optional<ByteRange> range,
                                 const Cancel& cancel) {
    LineBlocks blocks(files.memory_pool());
    const auto input = std::make_shared<CachedInput>(files, file, cancel);
    if (range) {
      input->set_end(range->end());
      FL_TRY(from_arrow(input->Seek(static_cast<std::int64_t>(range->offset))));
    } else {
      input->read_ahead();
    }
    blocks.input_ = input;
    const std::string name = lower_case(file.key);
    if (name.ends_with(".gz") || name.ends_with(".zst") || name.ends_with(".zstd")) {
      blocks.codec_ = FL_TRY(from_arrow(arrow::util::Codec::Create(
          name.ends_with(".gz") ? arrow::Compression::GZIP : arrow::Compression::ZSTD)));
      blocks.input_ = FL_TRY(
          from_arrow(arrow::io::CompressedInputStream::Make(blocks.codec_.get(), input, blocks.pool_)));
    }
    return blocks;
  }

  [[nodiscard]] bool is_compressed() const { return codec_ != nullptr; }

  /// Where the last block ends in the text.
  [[nodiscard]] std::uint64_t position() const { return position_; }

  /// Null at the end.
  Result<TextBuffer> next() {
    arrow::BufferBuilder block(pool_);
    FL_TRY(from_arrow(block.Append(rest_)));
    for (bool has_line = false; !has_line;) {
      const TextBuffer more = FL_TRY(from_arrow(input_->Read(kBatchBytes)));
      const std::string_view text(*more);
      has_line = text.empty() || text.contains('\n');
      const std::size_t taken = text.contains('\n') ? text.rfind('\n') + 1 : text.size();
      if (block.length() + taken > kMaxLineBytes) {
        return fail(ErrorKind::too_large, "it has a line of more than {}", format_size(kMaxLineBytes));
      }
      FL_TRY(from_arrow(block.Append(text.substr(0, taken))));
      rest_ = text.substr(taken);
    }
    position_ += block.length();
    return block.length() > 0 ? from_arrow(block.Finish(false)) : nullptr;
  }

 private:
  explicit LineBlocks(arrow::MemoryPool* pool) : pool_(pool) {}

  arrow::MemoryPool* pool_;
  std::unique_ptr<arrow::util::Codec> codec_;
  std::shared_ptr<arrow::io::InputStream> input_;
  std::string rest_;
  std::uint64_t position_ = 0;
};

Result<> check_depth(std::string_view text) {
  int depth = 0;
  bool is_in_string = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char character = text[at];
    if (is_in_string) {
      at += character == '\\' ? 1 : 0;
      is_in_string = character != '"';
    } else if (character == '"') {
      is_in_string = true;
    } else if (character == ']' || character == '}') {
      --depth;
    } else if ((character == '[' || character == '{') && ++depth > kMaxJsonDepth) {
      return fail(ErrorKind::too_large, "its values are nested more than {} deep", kMaxJsonDepth);
    }
  }
  return {};
}

/// Without a schema it infers one. Null for a block of blank lines.
Result<std::shared_ptr<arrow::Table>> parse_lines(TextBuffer block, const Schema& schema,
                                                  arrow::MemoryPool* pool) {
  if (std::string_view(*block).starts_with(kByteOrderMark)) {
    block = arrow::SliceBuffer(block, kByteOrderMark.size());
  }
  if (trim(std::string_view(*block)).empty()) {
    return nullptr;
  }
  const arrow::json::ReadOptions reading{.use_threads = false,
                                         .block_size = static_cast<std::int32_t>(block->size() + 1)};
  const arrow::json::ParseOptions parsing{
      .explicit_schema = schema,
      .unexpected_field_behavior = schema ? arrow::json::UnexpectedFieldBehavior::Ignore
                                          : arrow::json::UnexpectedFieldBehavior::InferType};
  const auto input = std::make_shared<arrow::io::BufferReader>(std::move(block));
  return from_arrow(
      FL_TRY(from_arrow(arrow::json::TableReader::Make(pool, input, reading, parsing)))->Read());
}

arrow::FieldVector text_where_other_has_text(arrow::FieldVector fields, const arrow::FieldVector& others) {
  for (Field& field : fields) {
    const auto other = std::ranges::find(others, field->name(), &arrow::Field::name);
    const Type other_type = other != others.end() ? (*other)->type() : arrow::null();
    if (field->type()->id() == arrow::Type::TIMESTAMP && other_type->id() == arrow::Type::STRING) {
      field = field->WithType(other_type);
    } else if (field->type()->num_fields() > 0) {
      field = field->WithType(with_children(
          *field->type(), text_where_other_has_text(field->type()->fields(), other_type->fields())));
    }
  }
  return fields;
}

}  // namespace

Result<Schema> merge_json_schemas(const Schema& left, const Schema& right) {
  return from_arrow(
      arrow::UnifySchemas({arrow::schema(text_where_other_has_text(left->fields(), right->fields())),
                           arrow::schema(text_where_other_has_text(right->fields(), left->fields()))},
                          arrow::Field::MergeOptions::Permissive()));
}

Result<IndexedFile> index_json_lines(TableFiles& files, const TableFile& file, const Cancel& cancel) {
  LineBlocks blocks = FL_TRY(LineBlocks::open(files, file, std::nullopt, cancel));
  Schema schema = arrow::schema(arrow::FieldVector());
  Segmenter segmenter(0);
  std::uint64_t rows = 0;
  while (const TextBuffer block = FL_TRY(cancel() ? Result<TextBuffer>(cancelled()) : blocks.next())) {
    const auto add = [&] -> Result<> {
      FL_TRY(check_depth(std::string_view(*block)));
      if (const auto table = FL_TRY(parse_lines(block, nullptr, files.memory_pool()))) {
        FL_TRY(from_arrow(table->ValidateFull()));
        schema = FL_TRY(merge_json_schemas(schema, table->schema()));
        rows += table->num_rows();
        segmenter.add(table->num_rows(), arrow::util::ReferencedBufferSize(*table).ValueOr(0),
                      blocks.is_compressed() ? file.size : blocks.position(), !blocks.is_compressed());
      }
      return {};
    };
    // Arrow numbers the rows of each block from 0.
    const std::uint64_t rows_before = rows;
    FL_TRY(add().transform_error(with_context(
        rows_before > 0 ? format_text("as JSON Lines, after {} rows", rows_before) : "as JSON Lines")));
  }
  return IndexedFile{.schema = schema, .segments = segmenter.take()};
}

Result<> read_json_segment(TableFiles& files, const TableFile& file, const Segment& segment,
                           const arrow::FieldVector& columns, const DecodedSink& sink, const Cancel& cancel) {
  LineBlocks blocks = FL_TRY(
      LineBlocks::open(files, file, ByteRange{.offset = segment.offset, .length = segment.length}, cancel));
  // A table with no column doesn't count its rows, so it gets one that no record has.
  const Schema schema =
      arrow::schema(columns.empty() ? arrow::FieldVector{arrow::field("\x7F", arrow::null())}
                                    : transform_fields(columns, without_metadata));
  while (const TextBuffer block = FL_TRY(blocks.next())) {
    const auto table = FL_TRY(parse_lines(block, schema, files.memory_pool()));
    if (table && !FL_TRY(sink(FL_TRY(from_arrow(table->CombineChunksToBatch(files.memory_pool())))))) {
      break;
    }
  }
  return {};
}

}  // namespace feedline::table
