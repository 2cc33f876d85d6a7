#include "tables/parquet/parquet_statistics.h"

#include <arrow/api.h>
#include <arrow/compute/cast.h>
#include <parquet/arrow/reader.h>
#include <parquet/metadata.h>
#include <parquet/schema.h>
#include <parquet/statistics.h>

namespace feedline::table {
namespace {

/// These writers compared the bytes of a decimal, and not the number that the bytes stand for.
bool misorders_decimals(const parquet::ApplicationVersion& writer) {
  return writer.application_ == "parquet-cpp" || writer.VersionLt({"parquet-cpp-arrow", 4, 0, 0}) ||
         writer.VersionLt({"parquet-mr", 1, 10, 0});
}

/// Whether the writer chose the minimum and the maximum in the order in which a filter compares the values.
bool has_usable_order(const parquet::ColumnDescriptor& column, const parquet::ApplicationVersion& writer) {
  const bool is_bytes = column.physical_type() == parquet::Type::BYTE_ARRAY ||
                        column.physical_type() == parquet::Type::FIXED_LEN_BYTE_ARRAY;
  if (column.column_order().get_order() != parquet::ColumnOrder::TYPE_DEFINED_ORDER) {
    // In a file that declares no order, all integers and all single bytes were compared as signed.
    return !is_bytes && column.sort_order() == parquet::SortOrder::SIGNED;
  }
  return column.sort_order() != parquet::SortOrder::UNKNOWN &&
         !(is_bytes && column.logical_type()->is_decimal() && misorders_decimals(writer));
}

}  // namespace

Result<ColumnBounds> bounds_in_chunk(const parquet::FileMetaData& footer, int group, int leaf,
                                     const Type& stored, const Type& wanted) {
  const parquet::ColumnDescriptor& column = *footer.schema()->Column(leaf);
  const auto rows = footer.RowGroup(group);
  const auto chunk = rows->ColumnChunk(leaf);
  const auto statistics = chunk->statistics();

  // A null count of 0 proves nothing: several writers gave that count to every dictionary column.
  ColumnBounds bounds{.may_have_nulls = column.max_definition_level() > 0};
  if (!statistics) {
    return bounds;
  }
  if (!statistics->HasMinMax()) {
    bounds.may_have_values = !statistics->HasNullCount() || statistics->null_count() != rows->num_rows();
    return bounds;
  }
  Scalar min;
  Scalar max;
  if ((has_usable_order(column, footer.writer_version()) ||
       statistics->EncodeMin() == statistics->EncodeMax()) &&
      parquet::arrow::StatisticsAsScalars(*statistics, &min, &max).ok() &&
      arrow::is_temporal(min->type->id()) == arrow::is_temporal(stored->id())) {
    // A duration is stored as a plain number, and only the file's own type knows its unit.
    const auto convert = [&](const Scalar& bound) -> Result<Scalar> {
      const arrow::Datum as_stored = FL_TRY(from_arrow(arrow::compute::Cast(bound, stored)));
      return FL_TRY(from_arrow(arrow::compute::Cast(as_stored, wanted))).scalar();
    };
    bounds.min = FL_TRY(convert(min));
    bounds.max = FL_TRY(convert(max));
  }
  return bounds;
}

}  // namespace feedline::table
