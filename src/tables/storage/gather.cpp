#include "tables/storage/gather.h"

#include <arrow/api.h>

#include <deque>

namespace feedline::table {
namespace {

/// Small enough that rows stay in the CPU cache between being verified and being copied.
constexpr std::uint64_t kGatheredBatchBytes = kMiB;

/// Adjacent rows of one batch.
struct RowRun {
  const std::vector<arrow::ArraySpan>* columns;
  std::int64_t offset;
  std::int64_t count;
};

struct GatherSource {
  StoredBatch stored;
  std::vector<arrow::ArraySpan> columns;

  [[nodiscard]] bool is_intact(std::uint64_t row) const {
    return std::ranges::all_of(columns, [&](const arrow::ArraySpan& column) {
      return stored.checksums.verify(column, static_cast<std::int64_t>(row - stored.rows.first), 1);
    });
  }
};

/// The stored batches from which one call of `gather` has taken rows.
class GatherSources {
 public:
  GatherSources(Table& table, std::span<const int> columns) : table_(table), columns_(columns) {}

  /// Returns the batch that contains the row, and verifies that row. The result lives as long as this object.
  Result<const GatherSource*> containing(std::uint64_t row, const Cancel& cancel) {
    const auto found = by_end_.upper_bound(row);
    const GatherSource* source = found != by_end_.end() && found->second->stored.rows.first <= row
                                     ? found->second
                                     : FL_TRY(add(row, Verification::once, cancel));
    // After a mismatch, the disk cache's block checksums decide whether the piece is damaged. If so, it is
    // decoded again.
    return source->is_intact(row) ? source : add(row, Verification::always, cancel);
  }

 private:
  Result<const GatherSource*> add(std::uint64_t row, Verification verification, const Cancel& cancel) {
    GatherSource& source = sources_.emplace_back(FL_TRY(table_.batch_containing(row, verification, cancel)));
    for (const int column : columns_) {
      source.columns.emplace_back(*source.stored.batch->column_data()[column]);
    }
    by_end_[source.stored.rows.end()] = &source;
    return &source;
  }

  Table& table_;
  const std::span<const int> columns_;
  std::deque<GatherSource> sources_;
  std::map<std::uint64_t, const GatherSource*> by_end_;
};

/// Reserves room for the list items or bytes, if `any` is a `Builder`. Without this, the builder would copy
/// its items each time it grows.
template <class Builder>
Result<> reserve_items(arrow::ArrayBuilder& any, std::span<const RowRun> runs, std::size_t column) {
  auto* builder = dynamic_cast<Builder*>(&any);
  if (builder == nullptr) {
    return {};
  }
  std::int64_t items = 0;
  for (const RowRun& run : runs) {
    const auto* offsets = (*run.columns)[column].GetValues<typename Builder::offset_type>(1) + run.offset;
    items += offsets[run.count] - offsets[0];
  }
  if constexpr (requires { builder->value_builder(); }) {
    return from_arrow(builder->value_builder()->Reserve(items));
  } else {
    return from_arrow(builder->ReserveData(items));
  }
}

Result<Batch> copy_runs(std::span<const RowRun> runs, std::int64_t rows, const Schema& schema) {
  arrow::ArrayVector columns;
  for (const Field& field : schema->fields()) {
    const auto builder = FL_TRY(from_arrow(arrow::MakeBuilder(field->type())));
    FL_TRY(from_arrow(builder->Reserve(rows)));
    for (const auto reserve :
         {reserve_items<arrow::ListBuilder>, reserve_items<arrow::LargeListBuilder>,
          reserve_items<arrow::BinaryBuilder>, reserve_items<arrow::LargeBinaryBuilder>}) {
      FL_TRY(reserve(*builder, runs, columns.size()));
    }
    for (const RowRun& run : runs) {
      FL_TRY(from_arrow(builder->AppendArraySlice((*run.columns)[columns.size()], run.offset, run.count)));
    }
    columns.push_back(FL_TRY(from_arrow(builder->Finish())));
  }
  return arrow::RecordBatch::Make(schema, rows, std::move(columns));
}

}  // namespace

Result<> gather(Table& table, std::span<const std::uint64_t> rows, std::span<const int> columns,
                const Schema& schema, const BatchSink& visit, const Cancel& cancel) {
  GatherSources sources(table, columns);
  std::vector<RowRun> runs;
  std::int64_t count = 0;
  std::uint64_t bytes = 0;
  for (const std::uint64_t& row : rows) {
    const GatherSource* source = FL_TRY(sources.containing(row, cancel));
    const StoredBatch& stored = source->stored;
    const RowRun run{.columns = &source->columns,
                     .offset = static_cast<std::int64_t>(row - stored.rows.first),
                     .count = 1};
    if (!runs.empty() && runs.back().columns == run.columns &&
        runs.back().offset + runs.back().count == run.offset) {
      ++runs.back().count;
    } else {
      runs.push_back(run);
    }
    ++count;
    bytes += stored.bytes / stored.rows.count;
    if (bytes >= kGatheredBatchBytes || &row == &rows.back()) {
      FL_TRY(visit(FL_TRY(copy_runs(runs, std::exchange(count, 0), schema))));
      runs.clear();
      bytes = 0;
    }
  }
  return {};
}

}  // namespace feedline::table
