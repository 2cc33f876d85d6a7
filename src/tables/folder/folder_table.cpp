#include "tables/folder/folder_table.h"

#include <arrow/api.h>

#include <ranges>

#include "base/mutex.h"
#include "sources/escaped_names.h"
#include "tables/columns/field_metadata.h"
#include "tables/folder/file_formats.h"
#include "tables/folder/folder_contents.h"
#include "tables/folder/hive_partitions.h"
#include "tables/folder/other_files.h"
#include "tables/readers/json_lines.h"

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

/// A file's own column counts before its folder's. The parser of JSON has to know that before it reads the
/// file.
Result<> drop_shadowed_constants(DataFile& data, const arrow::Schema& own) {
  PartitionValues values = FL_TRY(decode_partition_values(data.constants));
  for (const Field& field : values.empty() ? arrow::FieldVector() : own.fields()) {
    values.erase(field->name());
  }
  data.constants = encode_partition_values(values);
  return {};
}

Result<Schema> common_schema(TableFiles& files, std::vector<DataFile>& all, const LoadRequest& request,
                             const Cancel& cancel) {
  const bool is_json = all.front().format == FileFormat::json_lines;
  Mutex mutex;
  std::map<std::string, std::pair<std::size_t, Schema>> distinct;  // Each with the first file that has it.
  FL_TRY(parallel_for(all.size(), files.max_concurrent_files(), [&](std::size_t index) -> Result<> {
    const Schema file_schema = FL_TRY(inspect_data_file(files, all[index], cancel));
    FL_TRY(is_json ? drop_shadowed_constants(all[index], *file_schema) : Result<>());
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
    common = common ? FL_TRY((is_json ? merge_json_schemas : merge_schemas)(common, arrow::schema(fields))
                                 .transform_error(
                                     with_context(name + " can't be reconciled with the files before it")))
                    : schema;
  }
  return common;
}

Result<> set_formats(TableFiles& files, std::vector<DataFile>& all, const Cancel& cancel) {
  FL_TRY(parallel_for(all.size(), files.max_concurrent_files(), [&](std::size_t index) -> Result<> {
    all[index].format = FL_TRY(format_of(files, all[index].file, cancel));
    return {};
  }));
  const DataFile& first = all.front();
  const auto other = std::ranges::find_if(
      all, [&](const DataFile& data) { return name_of(data.format) != name_of(first.format); });
  if (other != all.end()) {
    return fail(
        ErrorKind::failed, "{} is {}, and {} is {}. A table has one format, so choose its files with a glob",
        files.name_of(first.file), name_of(first.format), files.name_of(other->file), name_of(other->format));
  }
  return {};
}

}  // namespace

Result<DiscoveredTable> discover_in_files(TableFiles& files, bool is_one_file,
                                          const std::optional<Glob>& glob, const LoadRequest& request,
                                          const Cancel& cancel) {
  if (request.snapshot) {
    return fail(ErrorKind::failed,
                "--snapshot: it is made of plain files, and only an Iceberg table has snapshots");
  }
  const SourceAddress& address = files.address();
  FolderContents contents;
  HivePartitions partitions;
  if (is_one_file) {
    contents.data.push_back({.file = FL_TRY(files.stat(files.file_at(address.path), cancel))});
  } else {
    contents = FL_TRY(list_contents(files, glob, cancel));
    for (DataFile& data : contents.data) {
      const std::string_view folder = parent_prefix(data.file.key).substr(as_prefix(address.path).size());
      data.constants = encode_partition_values(FL_TRY(partitions.add(key_of_path(folder))));
    }
  }
  DiscoveredTable discovered{.files = std::move(contents.data)};
  FL_TRY(set_formats(files, discovered.files, cancel));
  const Schema common = FL_TRY(common_schema(files, discovered.files, request, cancel));
  arrow::FieldVector fields = common->fields();
  partitions.append_to(fields);
  const arrow::Schema whole(fields, common->metadata());
  FL_TRY(parallel_for(contents.ambiguous.size(), files.max_concurrent_files(), [&](std::size_t index) {
    return check_holds_no_rows(files, contents.ambiguous[index], whole, discovered.files.front().format,
                               cancel);
  }));
  contents.skipped.append_range(contents.ambiguous);
  if (!contents.skipped.empty()) {
    discovered.notes.push_back(describe_skipped(files, std::move(contents.skipped)));
  }
  discovered.selection = FL_TRY(Selection::of(whole, request));
  return discovered;
}

}  // namespace feedline::table
