#include "tables/iceberg/iceberg_snapshot.h"

#include <arrow/type.h>

#include <ranges>

#include "tables/iceberg/deletes.h"
#include "tables/parquet/parquet_file.h"

namespace feedline::table::iceberg {

Result<DiscoveredTable> discover_snapshot(TableFiles& files, const Json& metadata,
                                          const SourceAddress& folder, const LoadRequest& request,
                                          const Cancel& cancel) {
  const TableMetadata parsed = FL_TRY(parse_metadata(metadata, request.snapshot));
  DiscoveredTable discovered{.snapshot = parsed.snapshot};
  discovered.selection = FL_TRY(Selection::of(arrow::Schema(parsed.schemas.front()), request));

  std::vector<ContentFile> data;
  std::vector<ContentFile> deletes;
  for (ContentFile& content : FL_TRY(read_manifests(files, parsed, PathResolver(parsed.location, folder),
                                                    discovered.selection.filter, cancel))) {
    (content.role == ContentFile::Role::data ? data : deletes).push_back(std::move(content));
  }
  std::ranges::sort(data, {},
                    [](const ContentFile& content) { return std::tie(content.sequence, content.path); });

  // The sizes in a manifest can be stale, so each file is checked. A required column that a file lacks reads
  // as null there, so it becomes nullable.
  const Schema& columns = discovered.selection.read_schema;
  std::vector<std::atomic<bool>> has_gaps(columns->num_fields());
  FL_TRY(parallel_for(data.size(), kMaxConcurrentFiles, [&](std::size_t index) -> Result<> {
    DataFile& one = data[index].data;
    one.file = FL_TRY(files.stat(one.file, cancel));
    const ParquetFile parquet = FL_TRY(ParquetFile::open(files, one, cancel));
    const std::uint64_t rows =
        parquet.row_group_count() == 0 ? 0 : parquet.positions_of(parquet.row_group_count() - 1).end();
    if (rows != data[index].rows) {
      return fail(ErrorKind::failed, "{} has {}, and its manifest says {}", files.name_of(one.file),
                  count_of(rows, "row"), data[index].rows);
    }
    for (const auto& [column, field] : std::views::enumerate(columns->fields())) {
      if (!field->nullable() && parquet.is_all_null(*field)) {
        has_gaps[column] = true;
      }
    }
    return {};
  }));
  arrow::FieldVector fields = columns->fields();
  for (auto&& [field, is_gappy] : std::views::zip(fields, has_gaps)) {
    field = field->WithNullable(field->nullable() || is_gappy);
  }
  discovered.selection.read_schema = arrow::schema(std::move(fields));
  FL_TRY(apply_deletes(files, parsed, data, deletes, cancel));
  for (ContentFile& content : data) {
    discovered.files.push_back(std::move(content.data));
  }
  return discovered;
}

SourceAddress folder_of(const SourceAddress& disk_cache, const std::string& metadata_key,
                        const Json& metadata) {
  SourceAddress folder = disk_cache;
  const std::string_view beside = trim(parent_prefix(metadata_key), "/");
  if (beside == "metadata" || beside.ends_with("/metadata")) {
    folder.path = trim(parent_prefix(beside), "/");
    return folder;
  }
  // The table's properties have put its metadata elsewhere.
  const Result<SourceAddress> recorded = remote_address(json_string(metadata, "location"));
  folder.path = recorded && recorded->scheme == disk_cache.scheme && recorded->bucket == disk_cache.bucket
                    ? recorded->path
                    : beside;
  return folder;
}

}  // namespace feedline::table::iceberg
