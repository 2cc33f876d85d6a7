#pragma once

#include <set>

#include "tables/columns/schema_evolution.h"

namespace feedline::table {

/// The partition columns that folders named KEY=VALUE define. A column is boolean, integer or floating-point
/// only if that type represents all its values without loss, and is text otherwise.
class HivePartitions {
 public:
  /// Returns the partition values of the files in `folder`, which is relative to the table's folder.
  Result<PartitionValues> add(std::string_view folder);

  /// Adds the partition columns. A column that the files also contain keeps the files' type.
  void append_to(arrow::FieldVector& fields) const;

 private:
  struct Column {
    std::string name;
    std::set<std::string> values;  // Without the nulls.
  };

  std::vector<Column> columns_;
};

}  // namespace feedline::table
