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
  std::vector<std::atomic<bool>> is_ever_missing(columns->num_fields());
  FL_TRY(parallel_for(data.size(), files.max_concurrent_files(), [&](std::size_t index) -> Result<> {
    DataFile& data_file = data[index].data;
    data_file.file = FL_TRY(files.stat(data_file.file, cancel));
    const ParquetFile parquet = FL_TRY(ParquetFile::open(files, data_file, cancel));
    if (parquet.rows() != data[index].rows) {
      return fail(ErrorKind::failed, "{} has {}, and its manifest says {}", files.name_of(data_file.file),
                  count_of(parquet.rows(), "row"), data[index].rows);
    }
    for (const auto& [column, field] : std::views::enumerate(columns->fields())) {
      if (!field->nullable() && parquet.is_all_null(*field)) {
        is_ever_missing[column] = true;
      }
    }
    return {};
  }));
  arrow::FieldVector fields = columns->fields();
  for (auto&& [field, is_missing] : std::views::zip(fields, is_ever_missing)) {
    field = field->WithNullable(field->nullable() || is_missing);
  }
  discovered.selection.read_schema = arrow::schema(std::move(fields));
  FL_TRY(apply_deletes(files, parsed, data, deletes, cancel));
  for (ContentFile& content : data) {
    discovered.files.push_back(std::move(content.data));
  }
  return discovered;
}

SourceAddress folder_of(const SourceAddress& address, const std::string& metadata_key, const Json& metadata) {
  SourceAddress folder = address;
  const std::string_view metadata_folder = trim(parent_prefix(metadata_key), "/");
  if (metadata_folder == "metadata" || metadata_folder.ends_with("/metadata")) {
    folder.path = trim(parent_prefix(metadata_folder), "/");
    return folder;
  }
  // The table's properties have put its metadata elsewhere.
  const Result<SourceAddress> recorded = remote_address(json_string(metadata, "location"));
  folder.path = recorded && recorded->scheme == address.scheme && recorded->bucket == address.bucket
                    ? recorded->path
                    : metadata_folder;
  return folder;
}

}  // namespace feedline::table::iceberg
