#include "tables/folder/other_files.h"

#include <arrow/type.h>
#include <fnmatch.h>

#include <ranges>

#include "tables/encodings/table_json.h"
#include "tables/folder/file_formats.h"

namespace feedline::table {
namespace {

constexpr auto kIgnoredSuffixes = std::to_array<std::string_view>(
    {".md", ".yaml", ".yml", ".py", ".crc", "/readme", "/readme.txt", "/license", "/license.txt", "_$folder$",
     "/dataset_info.json", "/dataset_infos.json", "/dataset_dict.json"});

/// One chunk, which holds the first record of nearly any file.
constexpr std::uint64_t kSampleBytes = kChunkBytes;
constexpr std::size_t kMaxSkippedNamed = 5;

/// The keys of the first record of JSON Lines, or of a JSON array. The text may be truncated. A single object
/// counts as a record only on request, since a schema or column statistics look the same.
std::vector<std::string> first_json_keys(std::string_view text, bool counts_single_object) {
  const bool is_array = trim(text).starts_with('[');
  if (!is_array && !counts_single_object && !text.contains("\n{")) {
    return {};
  }
  const int record_depth = is_array ? 2 : 1;
  std::vector<std::string> keys;
  bool has_ended = false;
  const auto collect = [&](int depth, Json::parse_event_t event, const Json& value) {
    if (!has_ended && event == Json::parse_event_t::key && depth == record_depth) {
      keys.push_back(value.get<std::string>());
    }
    has_ended = has_ended || (event == Json::parse_event_t::object_end && depth < record_depth);
    return !has_ended && depth <= record_depth;
  };
  std::ignore = Json::parse(text, collect, false);
  return keys;
}

/// The names in the first line, if that is the header of delimited text.
std::vector<std::string> header_names(std::string_view text) {
  std::string line(text.substr(0, text.find('\n')));
  std::ranges::replace_if(
      line, [](char character) { return std::string_view("\t;|").contains(character); }, ',');
  return split(line, ',') |
         std::views::transform([](std::string_view name) { return std::string(trim(name, " \r\"")); }) |
         std::ranges::to<std::vector>();
}

Result<std::string> sample_of(TableFiles& files, const TableFile& file, const Cancel& cancel) {
  std::string sample(std::min(file.size, kSampleBytes), '\0');
  FL_TRY(files.read(file, 0, sample, cancel).transform_error(with_context(files.name_of(file))));
  return sample;
}

/// Spark, Flink and Arrow name their output files "part-...".
bool is_named_as_output(const TableFile& file) {
  return lower_case(last_component(file.key)).starts_with("part-");
}

}  // namespace

Result<FileRole> role_of_path(std::string_view path) {
  const std::string name = '/' + lower_case(path);
  if (std::ranges::any_of(split(path, '/'), [](std::string_view part) {
        return part.starts_with('.') || (part.starts_with('_') && !part.contains('='));
      })) {
    const bool has_rows = name.ends_with(".parquet") || name.ends_with(".arrow") || name.ends_with(".jsonl");
    return has_rows ? FileRole::hidden : FileRole::ignored;
  }
  if (path.ends_with(kLinkSuffix)) {
    return fail(ErrorKind::failed, "{} is a symbolic link, which a table does not follow",
                printable(path.substr(0, path.size() - kLinkSuffix.size())));
  }
  if (std::ranges::any_of(kIgnoredSuffixes,
                          [&](std::string_view suffix) { return name.ends_with(suffix); })) {
    return FileRole::ignored;
  }
  // `datasets` keeps the results of `map` beside a dataset's own files.
  if (::fnmatch("*/cache-+([0-9a-f])*.arrow", name.c_str(), FNM_EXTMATCH) == 0) {
    return FileRole::hidden;
  }
  if (name.ends_with("/state.json")) {
    return FileRole::saved_state;
  }
  return name.ends_with(".json") || name.ends_with(".txt") ? FileRole::ambiguous : FileRole::data;
}

Result<bool> has_json_records(TableFiles& files, const TableFile& file, const Cancel& cancel) {
  if (!lower_case(file.key).ends_with(".json")) {
    return false;
  }
  // A sample that is all of one line is the start of a record longer than any settings.
  const std::string sample = FL_TRY(sample_of(files, file, cancel));
  return is_named_as_output(file) ||
         !first_json_keys(sample, sample.size() == kSampleBytes && !sample.contains('\n')).empty();
}

Result<> check_holds_no_rows(TableFiles& files, const TableFile& file, const arrow::Schema& columns,
                             FileFormat format, const Cancel& cancel) {
  if (file.size == 0) {
    return {};
  }
  const std::string sample = FL_TRY(sample_of(files, file, cancel));
  std::vector<std::string> names = first_json_keys(sample, format == FileFormat::json_lines);
  names = names.empty() ? header_names(sample) : names;
  const std::vector<std::string> table_columns = columns.field_names();
  const auto shared = static_cast<std::size_t>(std::ranges::count_if(names, [&](const std::string& name) {
    return std::ranges::contains(table_columns, lower_case(name), lower_case);
  }));

  const bool has_the_columns =
      2 * shared > names.size() && shared >= std::min<std::size_t>(table_columns.size(), 2);

  if (is_named_as_output(file) || has_the_columns) {
    return fail(ErrorKind::failed,
                "{} seems to hold rows, but is not one of the table's {} files. Convert it, choose the files "
                "with a glob, or hide it with a name that starts with _",
                files.name_of(file), name_of(format));
  }
  return {};
}

std::string describe_skipped(const TableFiles& files, std::vector<TableFile> skipped) {
  std::ranges::sort(skipped, {}, &TableFile::key);
  std::string names;
  for (const TableFile& file : skipped | std::views::take(kMaxSkippedNamed)) {
    names += (names.empty() ? "" : ", ") + files.name_of(file);
  }
  return format_text("Skipped {} (hidden, uncommitted or without rows): {}{}",
                     count_of(skipped.size(), "file"), names,
                     skipped.size() > kMaxSkippedNamed ? " and more" : "");
}

}  // namespace feedline::table
