#include "tables/iceberg/iceberg_manifests.h"

#include <ranges>

#include "tables/columns/schema_evolution.h"
#include "tables/encodings/avro.h"
#include "tables/iceberg/pruning.h"

namespace feedline::table::iceberg {
namespace {

/// Each manifest is read into memory whole, and is typically 8 MiB.
constexpr std::size_t kMaxConcurrentManifests = 16;
constexpr int kDeletedEntry = 2;

struct ManifestFile {
  std::string location;
  std::optional<int> spec;
  std::int64_t sequence = 0;
  std::optional<std::uint64_t> entries;  // The number of live entries.
};

Result<> check_unencrypted(const Json& record) {
  const Json& key = field_of(record, "key_metadata");
  return key.is_binary() && !key.get_binary().empty()
             ? fail(ErrorKind::failed, "it uses encryption, which is not supported")
             : Result<>();
}

template <class Number>
Number number_or(const Json& record, const char* name, Number otherwise) {
  const Json& value = field_of(record, name);
  return value.is_null() ? otherwise : value.get<Number>();
}

using AvroVisitor = std::function<Result<>(const AvroFile& avro, const Json& record)>;

Result<> read_avro(TableFiles& files, const TableFile& file, const AvroVisitor& visit, const Cancel& cancel) {
  const std::string bytes = FL_TRY(files.read_whole(file, cancel));
  return AvroFile::open(bytes)
      .and_then([&](const AvroFile& avro) {
        return avro.for_each("partition", [&](const Json& record) { return visit(avro, record); });
      })
      .transform_error(with_context(files.name_of(file)));
}

Result<ContentFile::Role> role_of(const Json& file) {
  const std::string format = lower_case(json_string(file, "file_format"));
  const int content = number_or(file, "content", 0);
  if (format == "puffin" && content == 1) {
    return ContentFile::Role::deletion_vector;
  }
  if (format != "parquet" || content < 0 || content > 2) {
    return fail(ErrorKind::failed, "{} is of the format {}, which is not supported",
                printable(json_string(file, "file_path")), printable(json_string(file, "file_format")));
  }
  return static_cast<ContentFile::Role>(content);
}

Result<ContentFile> content_of(const Json& file, int spec_id, const PartitionSpec& spec,
                               const PathResolver& paths) {
  FL_TRY(check_unencrypted(file));
  const std::string location = file.at("file_path");
  ContentFile content{.role = FL_TRY(role_of(file)), .rows = file.at("record_count")};
  content.data.file = FL_TRY(paths.resolve(location));
  content.path = bare_path(location);
  content.referenced = bare_path(json_string(file, "referenced_data_file"));
  content.vector = {.offset = number_or(file, "content_offset", 0UL),
                    .length = number_or(file, "content_size_in_bytes", 0UL)};
  for (const Json& id : field_of(file, "equality_ids")) {
    content.equality_ids.push_back(id);
  }
  PartitionValues partition_values;
  for (std::size_t index = 0; index < spec.size(); ++index) {
    if (spec[index].transform == "identity") {
      partition_values[spec[index].source] = file.at("partition").at(index);
    }
  }
  content.data.constants = encode_partition_values(partition_values);
  if (std::ranges::any_of(spec, [](const PartitionField& field) { return field.transform != "void"; })) {
    content.partition = encode_partition_values(Json::array({spec_id, file.at("partition")}));
  }
  return content;
}

Result<std::vector<ManifestFile>> list_manifests(TableFiles& files, const TableMetadata& metadata,
                                                 const PathResolver& paths, const Cancel& cancel) {
  std::vector<ManifestFile> manifests;
  manifests.reserve(metadata.manifests.size());
  for (const std::string& location : metadata.manifests) {
    manifests.push_back({.location = location});
  }
  const auto add = [&](const AvroFile&, const Json& record) {
    manifests.push_back({.location = record.at("manifest_path"),
                         .spec = record.at("partition_spec_id").get<int>(),
                         .sequence = number_or(record, "sequence_number", 0L)});
    const Json& added = field_of(record, "added_files_count");
    const Json& existing = field_of(record, "existing_files_count");
    if (!added.is_null() && !existing.is_null()) {
      manifests.back().entries = added.get<std::uint64_t>() + existing.get<std::uint64_t>();
    }
    return check_unencrypted(record);
  };
  if (!metadata.manifest_list.empty()) {
    FL_TRY(read_avro(files, FL_TRY(paths.resolve(metadata.manifest_list)), add, cancel));
  }
  return manifests;
}

}  // namespace

Result<std::vector<ContentFile>> read_manifests(TableFiles& files, const TableMetadata& metadata,
                                                const PathResolver& paths, const Filter& filter,
                                                const Cancel& cancel) {
  const std::vector<ManifestFile> manifests = FL_TRY(list_manifests(files, metadata, paths, cancel));
  std::vector<std::vector<ContentFile>> found(manifests.size());
  std::atomic<std::size_t> count = 0;
  FL_TRY(parallel_for(manifests.size(), kMaxConcurrentManifests, [&](std::size_t index) -> Result<> {
    const ManifestFile& manifest = manifests[index];
    std::uint64_t live = 0;
    const auto add = [&](const AvroFile& avro, const Json& entry) -> Result<> {
      if (entry.at("status") == kDeletedEntry) {
        return {};
      }
      ++live;
      const int spec_id =
          manifest.spec.value_or(parse_number<int>(avro.property("partition-spec-id")).value_or(0));
      const auto spec = metadata.specs.find(spec_id);
      if (spec == metadata.specs.end()) {
        return fail(ErrorKind::failed, "the table has no partition spec {}", spec_id);
      }
      const Json& file = entry.at("data_file");
      const auto bounds_of = [&](const arrow::Field& field) { return bounds_in(file, spec->second, field); };
      if (number_or(file, "content", 0) == 0 && !filter.may_match(bounds_of)) {
        return {};
      }
      found[index].push_back(FL_TRY(content_of(file, spec_id, spec->second, paths)));
      found[index].back().sequence = number_or(entry, "sequence_number", manifest.sequence);
      return ++count <= files.max_files() ? Result<>() : files.too_many_files();
    };
    const TableFile file = FL_TRY(paths.resolve(manifest.location));
    FL_TRY(read_avro(files, file, add, cancel));
    // An Avro file that is truncated between two blocks still parses, so compare the count.
    return live >= manifest.entries.value_or(0)
               ? Result<>()
               : fail(ErrorKind::failed, "{} is cut short", files.name_of(file));
  }));
  return found | std::views::join | std::views::as_rvalue | std::ranges::to<std::vector>();
}

}  // namespace feedline::table::iceberg
