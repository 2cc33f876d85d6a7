#include "tables/readers/segmented_file.h"

#include <arrow/api.h>

#include "tables/readers/arrow_ipc.h"
#include "tables/readers/json_lines.h"

namespace feedline::table {
namespace {

/// Half a piece.
constexpr std::uint64_t kSegmentBytes = 16 * kMiB;

}  // namespace

void Segmenter::add(std::uint64_t rows, std::uint64_t decoded_bytes, std::uint64_t end, bool may_cut) {
  if (segments_.empty() || (may_cut && segments_.back().decoded_bytes >= kSegmentBytes)) {
    segments_.push_back({.offset = end_, .first_batch = batches_});
  }
  Segment& last = segments_.back();
  last.rows += rows;
  last.decoded_bytes += decoded_bytes;
  last.length = end - last.offset;
  end_ = end;
  ++batches_;
}

SegmentedFile::SegmentedFile(TableFiles& files, const DataFile& data, const Cancel& cancel)
    : files_(files), data_(data), cancel_(cancel) {
  for (const Segment& segment : data.segments) {
    add_row_group(segment.rows);
  }
}

Result<std::uint64_t> SegmentedFile::estimate_bytes(int group, const Schema& /*wanted*/) const {
  return data_.segments.at(group).decoded_bytes;
}

Result<std::vector<ByteRange>> SegmentedFile::ranges_of(int group, const Schema& /*wanted*/) const {
  const Segment& segment = data_.segments.at(group);
  return std::vector<ByteRange>{{.offset = segment.offset, .length = segment.length}};
}

Result<> SegmentedFile::scan(int group, const Schema& wanted, const Visitor& visit) {
  const PartitionValues partition = FL_TRY(decode_partition_values(data_.constants));
  const RowRange all = positions_of(group);
  RowRange done{.first = all.first};
  Result<bool> goes_on = true;  // The visitor's error is not about this file, so it is kept apart.
  const DecodedSink convert = [&](const Batch& decoded) -> Result<bool> {
    for (const Batch& slice : slices_of(decoded)) {
      const Batch batch = FL_TRY(conform_to_schema(*slice, wanted, partition));
      done = {.first = done.end(), .count = static_cast<std::uint64_t>(batch->num_rows())};
      goes_on = cancel_() ? Result<bool>(cancelled()) : visit(batch, done);
      if (!goes_on.value_or(false)) {
        return false;
      }
    }
    return done.end() < all.end();
  };
  const Segment& segment = data_.segments.at(group);
  FL_TRY(catch_exceptions([&] {
           if (data_.format != FileFormat::json_lines) {
             return read_arrow_segment(files_, data_, segment, convert, cancel_);
           }
           arrow::FieldVector stored = wanted->fields();
           std::erase_if(stored,
                         [&](const Field& field) { return partition.contains(partition_value_key(*field)); });
           return read_json_segment(files_, data_.file, segment, stored, convert, cancel_);
         }).transform_error(with_context(files_.name_of(data_.file))));
  if (FL_TRY(std::move(goes_on)) && done.end() != all.end()) {
    return fail(ErrorKind::failed, "{} has other rows than when the table was loaded",
                files_.name_of(data_.file));
  }
  return {};
}

}  // namespace feedline::table
