#include "tables/parquet/int96.h"

#include <arrow/api.h>

#include <ranges>

#include "base/mutex.h"
#include "tables/columns/field_metadata.h"
#include "tables/parquet/parquet_file.h"

namespace feedline::table {
namespace {

/// For each selected column, the units that can represent all its INT96 values.
Result<std::vector<Int96Fit>> scan_int96_columns(TableFiles& files, const DiscoveredTable& discovered,
                                                 const Cancel& cancel) {
  const arrow::FieldVector& columns = discovered.selection.read_schema->fields();
  std::vector<Int96Fit> fits(columns.size());
  Mutex mutex;
  FL_TRY(
      parallel_for(discovered.files.size(), files.max_concurrent_files(), [&](std::size_t index) -> Result<> {
        const ParquetFile parquet = FL_TRY(ParquetFile::open(files, discovered.files[index], cancel));
        for (int group = 0; parquet.has_int96() && group < parquet.row_group_count(); ++group) {
          if (!parquet.may_match(group, discovered.selection.filter)) {
            continue;
          }
          for (auto&& [column, all] : std::views::zip(columns, fits)) {
            const Int96Fit fit = FL_TRY(parquet.int96_fit(group, *column));
            const MutexLock lock(mutex);
            all &= fit;
          }
        }
        return {};
      }));
  return fits;
}

Field in_microseconds(const Field& field) {
  const Type& type = field->type();
  if (const auto* timestamp = dynamic_cast<const arrow::TimestampType*>(type.get());
      timestamp != nullptr && timestamp->unit() == arrow::TimeUnit::NANO) {
    return field->WithType(arrow::timestamp(arrow::TimeUnit::MICRO, timestamp->timezone()));
  }
  return transform_children(field, in_microseconds);
}

Result<Field> column_for_far_years(const Field& column, Int96Fit fit) {
  // An Iceberg table's schema fixes the unit, and so decides whether the nanosecond digits matter.
  const bool is_iceberg = !property_of(*column, kIdKey).empty();
  if (!fit.microsecond_range ||
      (is_iceberg ? has_timestamps_in(column, arrow::TimeUnit::NANO) : fit.has_nanosecond_digits)) {
    return fail(ErrorKind::failed,
                "the column {} has INT96 timestamps outside the years 1677 to 2262, which nanoseconds can't "
                "hold, and microseconds can't hold all of its values either. Leave it out with --columns",
                printable(column->name()));
  }
  return with_int96_in_microseconds(in_microseconds(column));
}

}  // namespace

Result<> choose_int96_units(TableFiles& files, DiscoveredTable& discovered, const LoadRequest& request,
                            const Cancel& cancel) {
  Selection& selection = discovered.selection;
  arrow::FieldVector columns = selection.read_schema->fields();
  const bool is_parquet = discovered.files.empty() || discovered.files.front().format == FileFormat::parquet;
  if (!is_parquet || std::ranges::none_of(columns, [](const Field& column) {
        return has_timestamps_in(column, arrow::TimeUnit::NANO) ||
               has_timestamps_in(column, arrow::TimeUnit::MICRO);
      })) {
    return {};
  }
  const std::vector<Int96Fit> fits = FL_TRY(scan_int96_columns(files, discovered, cancel));
  for (auto&& [column, fit] : std::views::zip(columns, fits)) {
    if (!fit.nanosecond_range) {
      column = FL_TRY(column_for_far_years(column, fit));
    }
  }
  selection.read_schema = arrow::schema(std::move(columns), selection.read_schema->metadata());
  selection.filter =
      FL_TRY(Filter::bind(request.filter, *selection.read_schema).transform_error(with_context("--filter")));
  return {};
}

}  // namespace feedline::table
