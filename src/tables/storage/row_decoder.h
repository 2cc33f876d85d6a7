#pragma once

#include "tables/columns/selection.h"
#include "tables/storage/table_context.h"

namespace feedline::table {

/// Makes any rows of a plan from its files. Thread-safe. Its arguments must outlive it.
class RowDecoder {
 public:
  RowDecoder(TableContext& context, const TablePlan& plan, const Selection& selection);

  /// The batches have the served columns. It fetches while it waits for its turn, and while it decodes.
  Result<> decode(TableFiles& files, RowRange rows, const std::function<Result<>(const Batch& batch)>& visit,
                  const Cancel& cancel) const;

  /// About what the rows take.
  [[nodiscard]] std::uint64_t estimate_bytes(RowRange rows) const;

 private:
  struct NumberedRowGroup {
    const DataFile* data;
    const RowGroup* group;
    RowRange rows;  // Of the table.
  };

  [[nodiscard]] std::span<const NumberedRowGroup> row_groups_of(RowRange rows) const;
  Result<> prefetch(TableFiles& files, std::span<const NumberedRowGroup> row_groups,
                    const Cancel& cancel) const;
  Result<> decode_file(TableFiles& files, std::span<const NumberedRowGroup> row_groups, RowRange rows,
                       const std::function<Result<>(const Batch& batch)>& visit, const Cancel& cancel) const;

  TableContext& context_;
  const Selection& selection_;
  std::vector<NumberedRowGroup> row_groups_;
};

}  // namespace feedline::table
