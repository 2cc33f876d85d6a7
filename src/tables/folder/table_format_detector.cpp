#include "tables/folder/table_format_detector.h"

#include <fnmatch.h>

#include <ranges>

#include "tables/encodings/table_json.h"

namespace feedline::table {
namespace {

/// A file that only a certain table format has.
struct FormatMarker {
  std::string_view folder;  // The file's folder within the table. Empty for any folder.
  const char* name;         // A pattern of fnmatch.
  std::string_view format;
};

constexpr std::string_view kIcebergFormat = "Iceberg";
constexpr std::string_view kSinkFormat = "Spark's streaming sink";
constexpr std::string_view kSinkLogFolder = "_spark_metadata/";
constexpr std::string_view kCompactSuffix = ".compact";

constexpr auto kFormatMarkers = std::to_array<FormatMarker>({
    {"_delta_log/", "*", "Delta Lake"},
    {".hoodie/", "*", "Hudi"},
    {"", ".hoodie_partition_metadata*", "Hudi"},
    {"metadata/", "*.metadata.json*", kIcebergFormat},
    {"metadata/", "*-m[0-9]*.avro", kIcebergFormat},
    {"metadata/", "snap-*.avro", kIcebergFormat},
    {"schema/", "schema-+([0-9])", "Paimon"},
    {"", "ducklake-+([0-9a-f])-+([0-9a-f])-*.parquet", "DuckLake"},
    {"", "_orc_acid_version", "transactional Hive"},
    {kSinkLogFolder, "+([0-9])?(.compact)", kSinkFormat},
});

/// The folders in which a transactional Hive table keeps each transaction's files.
constexpr const char* kHiveDeltaPattern = "?(delete_)delta_[0-9][0-9][0-9][0-9][0-9][0-9][0-9]*_[0-9]*";

bool matches_pattern(const char* pattern, std::string_view name) {
  return ::fnmatch(pattern, std::string(name).c_str(), FNM_EXTMATCH) == 0;
}

}  // namespace

Result<> TableFormatDetector::inspect_parent_folders() {
  std::set<std::string> distinct;
  const std::string table_prefix = as_prefix(files_.address().path);
  for (std::string_view above = table_prefix;; above = parent_prefix(above)) {
    for (const FormatMarker& marker : kFormatMarkers) {
      if (!marker.folder.empty()) {
        distinct.insert(std::string(above).append(marker.folder));
      }
    }
    if (above.empty()) {
      break;
    }
  }
  const std::vector<std::string> folders(distinct.begin(), distinct.end());
  std::vector<std::vector<std::string>> found(folders.size());
  FL_TRY(parallel_for(folders.size(), files_.max_concurrent_files(), [&](std::size_t index) -> Result<> {
    const Result<std::vector<std::string>> keys = files_.first_keys(folders[index], cancel_);
    // Credentials often allow only one prefix, and that is no reason to reject the table.
    if (!failed_as(keys, ErrorKind::denied) && !failed_as(keys, ErrorKind::not_found)) {
      found[index] = FL_TRY(keys);
    }
    return {};
  }));
  for (const std::string& key : found | std::views::join) {
    FL_TRY(inspect(key));
  }
  return {};
}

Result<> TableFormatDetector::inspect(std::string_view key) {
  const std::string_view folder = parent_prefix(key);
  const std::string_view folder_name = last_component(folder);
  const auto* marker = std::ranges::find_if(kFormatMarkers, [&](const FormatMarker& one) {
    return (one.folder.empty() || one.folder == folder_name) &&
           matches_pattern(one.name, key.substr(folder.size()));
  });
  const bool is_hive_delta = matches_pattern(kHiveDeltaPattern, folder_name);
  if (marker == kFormatMarkers.end() && !is_hive_delta) {
    return {};
  }
  const std::string_view format = is_hive_delta ? "transactional Hive" : marker->format;
  const std::string_view root = is_hive_delta || !marker->folder.empty() ? parent_prefix(folder) : folder;
  if (format == kSinkFormat) {
    sinks_.emplace(root);
    return {};
  }
  const std::string table = files_.name_of(files_.file_at(std::string(trim(root, "/"))));
  if (format == kIcebergFormat) {
    return fail(ErrorKind::failed,
                "{} is an Iceberg table, whose folders also hold deleted and uncommitted rows. Load that "
                "address, and choose partitions with --filter",
                table);
  }
  return fail(ErrorKind::failed,
              "{} belongs to a {} table, which is not supported. Read as plain Parquet, it would also give "
              "deleted and uncommitted rows. Export the table to Parquet or Iceberg",
              table, format);
}

Result<std::vector<TableFile>> TableFormatDetector::take_uncommitted(std::vector<DataFile>& data) {
  std::vector<TableFile> uncommitted;
  for (const std::string& sink : sinks_) {
    const auto committed = FL_TRY(committed_names(sink));
    const auto rest = std::ranges::stable_partition(data, [&](const DataFile& one) {
      return !one.file.key.starts_with(sink) || committed.contains(last_component(one.file.key));
    });
    uncommitted.append_range(rest | std::views::transform(&DataFile::file));
    data.erase(rest.begin(), rest.end());
  }
  return uncommitted;
}

/// The log has a file for each batch: a line with its format, and then a line of JSON for each data file. A
/// compacted file covers all batches up to its own. Each data file's name contains a UUID, so the names
/// remain valid after the folder is copied.
Result<std::set<std::string, std::less<>>> TableFormatDetector::committed_names(const std::string& sink) {
  const std::string folder = sink + std::string(kSinkLogFolder);
  std::map<std::uint64_t, std::string> batches;
  std::uint64_t first = 0;
  for (const ListingEntry& entry : FL_TRY(files_.list(std::string(trim(folder, "/")), cancel_))) {
    const bool is_compact = entry.name.ends_with(kCompactSuffix);
    const auto number = parse_number<std::uint64_t>(
        std::string_view(entry.name).substr(0, entry.name.size() - (is_compact ? kCompactSuffix.size() : 0)));
    if (number) {
      batches[*number] = entry.name;
      first = is_compact ? std::max(first, *number) : first;
    }
  }
  std::set<std::string, std::less<>> names;
  for (std::uint64_t number = first; !batches.empty() && number <= batches.rbegin()->first; ++number) {
    const auto batch = batches.find(number);
    const TableFile file =
        files_.file_at(folder + (batch != batches.end() ? batch->second : std::to_string(number)));
    const std::string text = FL_TRY(files_.read_whole(file, cancel_));
    const std::vector<std::string_view> lines = split(trim(text), '\n');
    if (lines.empty() || trim(lines.front()) != "v1") {
      return fail(ErrorKind::failed, "{} is not in version 1 of the log of {}", files_.name_of(file),
                  kSinkFormat);
    }
    for (const std::string_view line : lines | std::views::drop(1)) {
      const Json entry = FL_TRY(decode_json(line).transform_error(with_context(files_.name_of(file))));
      const std::string path = json_string(entry, "path");
      names.insert(percent_decode(last_component(path)));
    }
  }
  return names;
}

}  // namespace feedline::table
