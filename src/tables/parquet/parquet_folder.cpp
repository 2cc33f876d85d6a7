#include "tables/parquet/parquet_folder.h"

#include <arrow/api.h>

#include <ranges>

#include "base/mutex.h"
#include "sources/escaped_names.h"
#include "tables/columns/field_metadata.h"
#include "tables/parquet/hive_partitions.h"
#include "tables/parquet/non_parquet_files.h"
#include "tables/parquet/parquet_file.h"
#include "tables/parquet/table_format_detector.h"

namespace feedline::table {
namespace {

/// Makes nullable the merged fields that `side` lacks.
arrow::FieldVector nullable_if_missing(arrow::FieldVector merged, const arrow::FieldVector& side) {
  for (Field& field : merged) {
    const auto other = std::ranges::find(side, field->name(), &arrow::Field::name);
    if (other == side.end()) {
      field = field->WithNullable(true);
    } else if (field->type()->num_fields() > 0 && (*other)->type()->num_fields() > 0) {
      const auto children = nullable_if_missing(field->type()->fields(), (*other)->type()->fields());
      field = field->WithType(with_children(*field->type(), children));
    }
  }
  return merged;
}

Result<Schema> merge_schemas(const Schema& before, const Schema& next) {
  const Schema merged =
      FL_TRY(from_arrow(arrow::UnifySchemas({before, next}, arrow::Field::MergeOptions::Permissive())));
  const arrow::FieldVector fields = nullable_if_missing(merged->fields(), before->fields());
  return arrow::schema(nullable_if_missing(fields, next->fields()), before->metadata());
}

/// With `--columns`, an unwanted column is left out of the merge, so its types can't conflict.
bool may_be_wanted(const std::string& column, const LoadRequest& request) {
  const std::string name = lower_case(column);
  return request.columns.empty() || lower_case(request.filter).contains(name) ||
         std::ranges::contains(request.columns, name, lower_case);
}

Result<Schema> common_schema(TableFiles& files, const std::vector<DataFile>& all, const LoadRequest& request,
                             const Cancel& cancel) {
  Mutex mutex;
  std::map<std::string, std::pair<std::size_t, Schema>> distinct;  // Each with the first file that has it.
  FL_TRY(parallel_for(all.size(), files.max_concurrent_files(), [&](std::size_t index) -> Result<> {
    const Schema file_schema = FL_TRY(ParquetFile::open(files, all[index], cancel)).schema();
    const Schema plain =
        arrow::schema(transform_fields(file_schema->fields(), plain_field), file_schema->metadata());
    const MutexLock lock(mutex);
    auto& seen = distinct.try_emplace(plain->fingerprint(), index, plain).first->second;
    seen = seen.first < index ? seen : std::pair(index, plain);
    return {};
  }));
  Schema common;
  for (const auto& [index, schema] : distinct | std::views::values | std::ranges::to<std::map>()) {
    const std::string name = files.name_of(all[index].file);
    if (!schema->HasDistinctFieldNames()) {
      return fail(ErrorKind::failed, "{} has two columns of one name", name);
    }
    arrow::FieldVector fields = schema->fields();
    std::erase_if(fields,
                  [&](const Field& field) { return common && !may_be_wanted(field->name(), request); });
    common = common ? FL_TRY(merge_schemas(common, arrow::schema(fields))
                                 .transform_error(
                                     with_context(name + " can't be reconciled with the files before it")))
                    : schema;
  }
  return common;
}

/// Hadoop and s3fs have marked a folder with an empty object of the folder's own name.
bool is_folder_marker(const TableFile& file) {
  return key_of_path(file.key).ends_with('/') ||
         (file.size == 0 && escape_of(last_component(file.key)) == Escape::file);
}

struct FolderContents {
  std::vector<DataFile> data;  // In the order of their keys.
  std::vector<TableFile> ambiguous;
  std::vector<TableFile> skipped;
};

Result<FolderContents> list_contents(TableFiles& files, const Cancel& cancel) {
  TableFormatDetector formats(files, cancel);
  FL_TRY(formats.inspect_parent_folders());
  const std::size_t root_bytes = as_prefix(files.address().path).size();
  FolderContents contents;
  const auto add = [&](TableFile file) -> Result<> {
    if (is_folder_marker(file)) {
      return {};
    }
    FL_TRY(formats.inspect(file.key));
    const FileRole role = FL_TRY(role_of_path(std::string_view(file.key).substr(root_bytes)));
    if (role == FileRole::data) {
      contents.data.push_back({.file = std::move(file)});
    } else if (role != FileRole::ignored) {
      (role == FileRole::ambiguous ? contents.ambiguous : contents.skipped).push_back(std::move(file));
    }
    const std::size_t count =
        std::max({contents.data.size(), contents.ambiguous.size(), contents.skipped.size()});
    return count <= files.max_files() ? Result<>() : files.too_many_files();
  };
  FL_TRY(files.walk(add, cancel));
  contents.skipped.append_range(FL_TRY(formats.take_uncommitted(contents.data)));
  if (contents.data.empty()) {
    return fail(ErrorKind::not_found, "there is neither Parquet nor Iceberg's metadata in it");
  }
  std::ranges::sort(contents.data, {}, [](const DataFile& data) { return std::string_view(data.file.key); });
  return contents;
}

}  // namespace

Result<DiscoveredTable> discover_parquet(TableFiles& files, bool is_one_file, const LoadRequest& request,
                                         const Cancel& cancel) {
  if (request.snapshot) {
    return fail(ErrorKind::failed,
                "--snapshot: it is plain Parquet, and only an Iceberg table has snapshots");
  }
  const SourceAddress& address = files.address();
  FolderContents contents;
  HivePartitions partitions;
  if (is_one_file) {
    contents.data.push_back({.file = FL_TRY(files.stat(files.file_at(address.path), cancel))});
  } else {
    contents = FL_TRY(list_contents(files, cancel));
    for (DataFile& data : contents.data) {
      const std::string_view folder = parent_prefix(data.file.key).substr(as_prefix(address.path).size());
      data.constants = encode_partition_values(FL_TRY(partitions.add(key_of_path(folder))));
    }
  }
  DiscoveredTable discovered{.files = std::move(contents.data)};
  const Schema common = FL_TRY(common_schema(files, discovered.files, request, cancel));
  arrow::FieldVector fields = common->fields();
  partitions.append_to(fields);
  const arrow::Schema whole(fields, common->metadata());
  FL_TRY(parallel_for(contents.ambiguous.size(), files.max_concurrent_files(), [&](std::size_t index) {
    return check_holds_no_rows(files, contents.ambiguous[index], whole, cancel);
  }));
  contents.skipped.append_range(contents.ambiguous);
  if (!contents.skipped.empty()) {
    discovered.notes.push_back(describe_skipped(files, std::move(contents.skipped)));
  }
  discovered.selection = FL_TRY(Selection::of(whole, request));
  return discovered;
}

}  // namespace feedline::table
