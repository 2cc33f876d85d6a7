#pragma once

#include <set>

#include "tables/columns/schema_evolution.h"

namespace feedline::table {

/// The columns that folders named KEY=VALUE give. A column is boolean, integer or floating-point only if that
/// type loses nothing of its values, and is text otherwise.
class HivePartitions {
 public:
  /// Returns the values of the files in `folder`, which is relative to the table's.
  Result<PartitionValues> add(std::string_view folder);

  /// A column that the files have too keeps their type.
  void append_to(arrow::FieldVector& fields) const;

 private:
  struct Column {
    std::string name;
    std::set<std::string> values;  // Without the nulls.
  };

  std::vector<Column> columns_;
};

}  // namespace feedline::table
