#include "tables/service/planner.h"

#include <arrow/api.h>
#include <arrow/ipc/writer.h>

#include "tables/folder/file_formats.h"
#include "tables/folder/folder_table.h"
#include "tables/iceberg/current_version.h"
#include "tables/iceberg/iceberg_metadata.h"
#include "tables/iceberg/iceberg_snapshot.h"
#include "tables/iceberg/rest_catalog.h"
#include "tables/parquet/int96.h"

namespace feedline::table {
namespace {

Result<DiscoveredTable> discover_table(TableContext& context, const LoadRequest& request,
                                       PlanningResult& planned, const Cancel& cancel) {
  const TableAccess& access = request.access;
  if (!access.catalog.url.empty()) {
    const iceberg::CatalogResponse response =
        FL_TRY(iceberg::load_from_catalog(access.catalog, access.caller, cancel));
    planned.plan.access.address = response.folder;
    planned.files =
        FL_TRY(context.open_files({.address = response.folder, .caller = response.caller}, cancel));
    return iceberg::discover_snapshot(*planned.files, response.metadata, response.folder, request, cancel);
  }
  const Result<bool> is_single_object = context.is_single_object(access, cancel);
  // A name may have a glob's characters itself, so an address that exists is taken as it is.
  if (const std::optional<Glob> glob = is_single_object ? std::nullopt : Glob::parse(access.address.path);
      glob &&
      (failed_as(is_single_object, ErrorKind::not_found) || failed_as(is_single_object, ErrorKind::denied))) {
    planned.plan.access.address.path = glob->folder;
    planned.files = FL_TRY(context.open_files(planned.plan.access, cancel));
    return discover_in_files(*planned.files, false, glob, request, cancel);
  }
  const bool is_one_file = FL_TRY(auto(is_single_object));
  planned.files = FL_TRY(context.open_files(access, cancel));
  TableFiles& files = *planned.files;
  std::optional<iceberg::CurrentVersion> version;
  if (!is_one_file) {
    version = FL_TRY(iceberg::find_current_version(files, cancel));
  } else if (const std::string& key = access.address.path; iceberg::is_metadata_file(files, key, cancel)) {
    version = {.key = key, .metadata = FL_TRY(iceberg::read_metadata(files, key, cancel))};
  }
  if (!version) {
    return discover_in_files(files, is_one_file, std::nullopt, request, cancel);
  }
  const SourceAddress folder = iceberg::folder_of(access.address, version->key, version->metadata);
  DiscoveredTable discovered =
      FL_TRY(iceberg::discover_snapshot(files, version->metadata, folder, request, cancel));
  if (version->is_inferred) {
    discovered.notes.push_back(
        format_text("Read {}, the folder's highest version. Only the table's catalog (--catalog) can confirm "
                    "that it is current",
                    files.name_of(files.file_at(version->key))));
  }
  return discovered;
}

/// Fills `data.groups` with the row groups that contribute any rows, and counts those rows.
Result<> count_rows(TableFiles& files, const Selection& selection, DataFile& data, const Cancel& cancel) {
  const auto reader = FL_TRY(open_data_file(files, data, cancel));
  const RowSelector selector{selection.filter, FL_TRY(RowBitmap::parse(data.deleted))};
  const Schema compared = arrow::schema(selection.filter.columns());
  const Schema served = arrow::schema({selection.read_schema->fields().begin(),
                                       selection.read_schema->fields().begin() + selection.served_columns});
  std::vector<ByteRange> ranges;
  for (int index = 0; index < reader->row_group_count(); ++index) {
    const RowRange all = reader->positions_of(index);
    const std::uint64_t rows = all.count - selector.deleted.count(all);
    if (rows > 0 && reader->may_match(index, selection.filter)) {
      data.groups.push_back(
          {.index = index, .rows = rows, .bytes = FL_TRY(reader->estimate_bytes(index, served))});
      ranges.append_range(FL_TRY(reader->ranges_of(index, compared)));
    }
  }
  if (!selection.filter.is_empty()) {
    files.prefetch(data.file, ranges, cancel);
    const MemoryBudget::Allocation decoder = files.acquire_decoder(cancel);
    for (RowGroup& group : data.groups) {
      group.rows = 0;
      FL_TRY(reader->scan(group.index, compared, [&](const Batch& batch, RowRange positions) -> Result<bool> {
        group.rows += FL_TRY(selector.mask_of(*batch, positions))->true_count();
        return true;
      }));
    }
  }
  for (RowGroup& group : data.groups) {
    const double part =
        static_cast<double>(group.rows) / static_cast<double>(reader->positions_of(group.index).count);
    group.bytes = static_cast<std::uint64_t>(static_cast<double>(group.bytes) * part);
  }
  std::erase_if(data.groups, [](const RowGroup& group) { return group.rows == 0; });
  return {};
}

}  // namespace

Result<PlanningResult> make_plan(TableContext& context, const LoadRequest& request, const Cancel& cancel) {
  PlanningResult planned{.plan = {.name = request.name,
                                  .source = request.access.text(),
                                  .access = request.access,
                                  .filter = request.filter}};
  DiscoveredTable discovered =
      FL_TRY(catch_exceptions([&] { return discover_table(context, request, planned, cancel); }));
  FL_TRY(choose_int96_units(*planned.files, discovered, request, cancel));
  FL_TRY(parallel_for(discovered.files.size(), planned.files->max_concurrent_files(), [&](std::size_t index) {
    return count_rows(*planned.files, discovered.selection, discovered.files[index], cancel);
  }));
  std::erase_if(discovered.files, [](const DataFile& data) { return data.groups.empty(); });
  TablePlan& plan = planned.plan;
  plan.snapshot = discovered.snapshot;
  plan.schema =
      FL_TRY(from_arrow(arrow::ipc::SerializeSchema(*discovered.selection.read_schema)))->ToString();
  plan.served_columns = discovered.selection.served_columns;
  plan.files = std::move(discovered.files);
  planned.notes = std::move(discovered.notes);
  return planned;
}

}  // namespace feedline::table
