#pragma once

#include "tables/columns/selection.h"
#include "tables/plan/table_files.h"

namespace feedline::table {

/// Decodes any range of a plan's rows from its files. Thread-safe. The constructor's arguments must
/// outlive it.
class RowDecoder {
 public:
  RowDecoder(const TablePlan& plan, const Selection& selection);

  /// The batches have only the served columns. The files' bytes are prefetched both while the call waits for
  /// a free decoder and while it decodes.
  Result<> decode(TableFiles& files, RowRange rows, const BatchSink& visit, const Cancel& cancel) const;

  /// An estimate of the rows' size once they are decoded.
  [[nodiscard]] std::uint64_t estimate_bytes(RowRange rows) const;

 private:
  struct NumberedGroup {
    const DataFile* data;
    const RowGroup* group;
    RowRange rows;  // Numbered within the table, not within the file.
  };

  [[nodiscard]] std::span<const NumberedGroup> row_groups_of(RowRange rows) const;
  Result<> prefetch(TableFiles& files, std::span<const NumberedGroup> row_groups, const Cancel& cancel) const;
  Result<> decode_file(TableFiles& files, std::span<const NumberedGroup> row_groups, RowRange rows,
                       const BatchSink& visit, const Cancel& cancel) const;

  const Selection& selection_;
  std::vector<NumberedGroup> row_groups_;
};

}  // namespace feedline::table
