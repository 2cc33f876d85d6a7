#include "tables/iceberg/iceberg_metadata.h"

#include <ranges>

#include "tables/encodings/decompress.h"
#include "tables/iceberg/iceberg_schema.h"

namespace feedline::table::iceberg {
namespace {

constexpr int kNewestFormat = 3;
constexpr std::int64_t kNoSnapshot = -1;
constexpr std::uint64_t kMaxExpandedMetadataBytes = 256 * kMiB;
constexpr std::string_view kGzipMagic = "\x1F\x8B";

const Json* find_by(const Json& list, const char* name, const Json& value) {
  const auto found =
      std::ranges::find_if(list, [&](const Json& one) { return field_of(one, name) == value; });
  return found == list.end() ? nullptr : &*found;
}

PartitionSpec spec_of(const Json& fields) {
  PartitionSpec spec;
  for (const Json& field : fields) {
    const Json& sources = field_of(field, "source-ids");
    spec.push_back({.source = (sources.size() == 1 ? sources.front() : field_of(field, "source-id")).dump(),
                    .transform = lower_case(json_string(field, "transform"))});
  }
  return spec;
}

Result<std::vector<arrow::FieldVector>> schemas_of(const Json& metadata, const Json& id) {
  const Json& all = field_of(metadata, "schemas");
  const Json* chosen = all.empty() || id.is_null() ? &metadata.at("schema") : find_by(all, "schema-id", id);
  if (chosen == nullptr) {
    return fail(ErrorKind::failed, "it has no schema {}", id.dump());
  }
  const std::string names = json_string(field_of(metadata, "properties"), "schema.name-mapping.default");
  const Json mapping =
      names.empty() ? Json() : FL_TRY(decode_json(names).transform_error(with_context("its name mapping")));
  std::vector<arrow::FieldVector> schemas{FL_TRY(fields_of(*chosen, mapping))};
  for (const Json& other : all | std::views::reverse) {
    schemas.push_back(FL_TRY(fields_of(other, mapping)));
  }
  return schemas;
}

}  // namespace

Result<TableMetadata> parse_metadata(const Json& metadata, std::optional<std::int64_t> wanted) {
  if (const int format = metadata.at("format-version"); format < 1 || format > kNewestFormat) {
    return fail(ErrorKind::failed, "Iceberg's format version {} is not supported, only 1 to {}", format,
                kNewestFormat);
  }
  TableMetadata parsed{.location = metadata.at("location")};
  const Json id = wanted ? Json(*wanted) : field_of(metadata, "current-snapshot-id");
  Json schema_id = field_of(metadata, "current-schema-id");
  if (wanted || (!id.is_null() && id != kNoSnapshot)) {
    const Json* snapshot = find_by(field_of(metadata, "snapshots"), "snapshot-id", id);
    if (snapshot == nullptr) {
      return fail(ErrorKind::not_found, "it has no snapshot {}. That may have expired", id.dump());
    }
    if (!field_of(*snapshot, "key-id").is_null()) {
      return fail(ErrorKind::failed, "it uses encryption, which is not supported");
    }
    parsed.snapshot = id.get<std::int64_t>();
    parsed.manifest_list = json_string(*snapshot, "manifest-list");
    parsed.manifests = parsed.manifest_list.empty() ? snapshot->at("manifests") : Json::array();
    if (const Json& written_with = field_of(*snapshot, "schema-id"); wanted && !written_with.is_null()) {
      schema_id = written_with;
    }
  }
  parsed.schemas = FL_TRY(schemas_of(metadata, schema_id));
  parsed.specs[0] = spec_of(field_of(metadata, "partition-spec"));
  for (const Json& spec : field_of(metadata, "partition-specs")) {
    parsed.specs[spec.at("spec-id")] = spec_of(spec.at("fields"));
  }
  return parsed;
}

bool is_metadata_file(TableFiles& files, const std::string& key, const Cancel& cancel) {
  const bool is_json = key.ends_with(".json") || key.ends_with(".json.gz");
  if (!is_json || last_component(key).contains(".metadata.json")) {
    return is_json;
  }
  // Under another name, a file of JSON is far more likely to hold rows, and a large one is not read to make
  // sure.
  constexpr std::uint64_t kMaxRenamedMetadataBytes = 4 * kMiB;
  const Result<TableFile> file = files.stat(files.file_at(key), cancel);
  return file && file->size <= kMaxRenamedMetadataBytes &&
         read_metadata(files, key, cancel).value_or(Json()).contains("format-version");
}

Result<Json> decode_metadata(std::string_view bytes) {
  return decompress(bytes.starts_with(kGzipMagic) ? "gzip" : "null", bytes, kMaxExpandedMetadataBytes)
      .and_then(decode_json);
}

Result<Json> read_metadata(TableFiles& files, const std::string& key, const Cancel& cancel) {
  const TableFile file = files.file_at(key);
  return decode_metadata(FL_TRY(files.read_whole(file, cancel)))
      .transform_error(with_context(files.name_of(file)));
}

}  // namespace feedline::table::iceberg
