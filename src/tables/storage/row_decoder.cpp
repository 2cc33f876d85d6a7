#include "tables/storage/row_decoder.h"

#include <arrow/api.h>
#include <arrow/compute/api_vector.h>

#include <ranges>

#include "tables/folder/file_formats.h"

namespace feedline::table {
namespace {

/// How many files are prefetched at once, when a piece consists of many small files.
constexpr std::size_t kMaxConcurrentPrefetches = 8;

constexpr auto kByFile =
    std::views::chunk_by([](const auto& left, const auto& right) { return left.data == right.data; });

}  // namespace

RowDecoder::RowDecoder(const TablePlan& plan, const Selection& selection) : selection_(selection) {
  for (const DataFile& data : plan.files) {
    for (const RowGroup& group : data.groups) {
      const std::uint64_t first = row_groups_.empty() ? 0 : row_groups_.back().rows.end();
      row_groups_.push_back({&data, &group, {.first = first, .count = group.rows}});
    }
  }
}

Result<> RowDecoder::decode(TableFiles& files, RowRange rows, const BatchSink& visit,
                            const Cancel& cancel) const {
  const std::span<const NumberedGroup> row_groups = row_groups_of(rows);
  const std::jthread prefetcher([&](const std::stop_token& stop) {
    std::ignore = prefetch(files, row_groups, [&] { return stop.stop_requested() || cancel(); });
  });
  const MemoryBudget::Allocation decoder_slot = files.acquire_decoder(cancel);
  for (const auto& of_one_file : row_groups | kByFile) {
    FL_TRY(decoder_slot ? decode_file(files, of_one_file, rows, visit, cancel) : cancelled());
  }
  return {};
}

std::uint64_t RowDecoder::estimate_bytes(RowRange rows) const {
  std::uint64_t bytes = 0;
  for (const NumberedGroup& row_group : row_groups_of(rows)) {
    bytes += row_group.group->bytes / row_group.rows.count * row_group.rows.intersect(rows).count;
  }
  return bytes;
}

std::span<const RowDecoder::NumberedGroup> RowDecoder::row_groups_of(RowRange rows) const {
  const auto first_of = [](const NumberedGroup& group) { return group.rows.first; };
  const auto end_of = [](const NumberedGroup& group) { return group.rows.end(); };
  return {std::ranges::upper_bound(row_groups_, rows.first, {}, end_of),
          std::ranges::lower_bound(row_groups_, rows.end(), {}, first_of)};
}

Result<> RowDecoder::prefetch(TableFiles& files, std::span<const NumberedGroup> row_groups,
                              const Cancel& cancel) const {
  const auto by_file = row_groups | kByFile | std::ranges::to<std::vector>();
  return parallel_for(by_file.size(), kMaxConcurrentPrefetches, [&](std::size_t index) -> Result<> {
    const DataFile& data = *by_file[index].front().data;
    const auto reader = FL_TRY(open_data_file(files, data, cancel));
    std::vector<ByteRange> ranges;
    for (const NumberedGroup& row_group : by_file[index]) {
      ranges.append_range(FL_TRY(reader->ranges_of(row_group.group->index, selection_.read_schema)));
    }
    files.prefetch(data.file, ranges, cancel);
    return cancel() ? cancelled() : Result<>();
  });
}

Result<> RowDecoder::decode_file(TableFiles& files, std::span<const NumberedGroup> row_groups, RowRange rows,
                                 const BatchSink& visit, const Cancel& cancel) const {
  const DataFile& data = *row_groups.front().data;
  const auto reader = FL_TRY(open_data_file(files, data, cancel));
  const RowSelector selector{selection_.filter, FL_TRY(RowBitmap::parse(data.deleted))};
  const auto served = std::views::iota(0, selection_.served_columns) | std::ranges::to<std::vector>();
  for (const NumberedGroup& row_group : row_groups) {
    const RowRange wanted = row_group.rows.intersect(rows);
    RowRange done{.first = row_group.rows.first};
    const auto select_rows = [&](const Batch& read, RowRange positions) -> Result<bool> {
      Batch batch = FL_TRY(from_arrow(read->SelectColumns(served)));
      if (const auto mask = FL_TRY(selector.mask_of(*read, positions));
          mask && mask->true_count() < mask->length()) {
        batch = FL_TRY(from_arrow(arrow::compute::Filter(batch, mask))).record_batch();
      }
      done = {.first = done.end(), .count = static_cast<std::uint64_t>(batch->num_rows())};
      if (const RowRange part = done.intersect(wanted); part.count > 0) {
        FL_TRY(visit(batch->Slice(static_cast<std::int64_t>(part.first - done.first),
                                  static_cast<std::int64_t>(part.count))));
      }
      return done.end() < wanted.end();
    };
    FL_TRY(reader->scan(row_group.group->index, selection_.read_schema, select_rows));
    if (done.end() < wanted.end()) {
      return fail(ErrorKind::failed, "{} has fewer rows than when the table was loaded",
                  files.name_of(data.file));
    }
  }
  return {};
}

}  // namespace feedline::table
