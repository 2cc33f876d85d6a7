#include "tables/folder/folder_contents.h"

#include <ranges>

#include "sources/escaped_names.h"
#include "tables/encodings/table_json.h"
#include "tables/folder/other_files.h"
#include "tables/folder/table_format_detector.h"

namespace feedline::table {
namespace {

/// Hadoop and s3fs have marked a folder with an empty object of the folder's own name.
bool is_folder_marker(const TableFile& file) {
  return key_of_path(file.key).ends_with('/') ||
         (file.size == 0 && escape_of(last_component(file.key)) == Escape::file);
}

/// With such a glob, the user has said that the files hold rows.
bool names_extension(const std::optional<Glob>& glob) {
  return glob && (glob->pattern.ends_with(".json") || glob->pattern.ends_with(".txt"));
}

/// Hugging Face's `datasets` names a saved dataset's files in state.json. Its folder may also have the
/// results of `map`, and the shards of an earlier save.
Result<> skip_unlisted_arrow_files(TableFiles& files, const TableFile& state, FolderContents& contents,
                                   const Cancel& cancel) {
  const std::string_view folder = parent_prefix(state.key);
  const auto is_beside = [&](const DataFile& data) {
    return data.file.key.ends_with(".arrow") && parent_prefix(data.file.key) == folder;
  };
  if (std::ranges::none_of(contents.data, is_beside)) {
    return {};
  }
  const Json parsed = FL_TRY(decode_json(FL_TRY(files.read_whole(state, cancel)))
                                 .transform_error(with_context(files.name_of(state))));
  if (!parsed.contains("_data_files")) {
    return {};
  }
  std::set<std::string, std::less<>> listed;
  for (const Json& entry : parsed["_data_files"]) {
    listed.insert(json_string(entry, "filename"));
  }
  const auto unlisted = std::ranges::stable_partition(contents.data, [&](const DataFile& data) {
    return !is_beside(data) || listed.erase(std::string(last_component(data.file.key))) > 0;
  });
  contents.skipped.append_range(unlisted | std::views::transform(&DataFile::file));
  contents.data.erase(unlisted.begin(), unlisted.end());
  return listed.empty() ? Result<>()
                        : fail(ErrorKind::not_found, "{} names {}, which is missing", files.name_of(state),
                               printable(*listed.begin()));
}

/// In a folder with no other data, files named .json are JSON Lines if they have several records.
Result<> take_json_as_data(TableFiles& files, FolderContents& contents, const Cancel& cancel) {
  std::vector<std::uint8_t> is_data(contents.ambiguous.size());
  FL_TRY(parallel_for(is_data.size(), files.max_concurrent_files(), [&](std::size_t index) -> Result<> {
    is_data[index] = FL_TRY(has_json_records(files, contents.ambiguous[index], cancel)) ? 1 : 0;
    return {};
  }));
  for (auto&& [file, holds_rows] : std::views::zip(std::exchange(contents.ambiguous, {}), is_data)) {
    if (holds_rows != 0) {
      contents.data.push_back({.file = std::move(file)});
    } else {
      contents.ambiguous.push_back(std::move(file));
    }
  }
  return {};
}

}  // namespace

Result<FolderContents> list_contents(TableFiles& files, const std::optional<Glob>& glob,
                                     const Cancel& cancel) {
  TableFormatDetector formats(files, cancel);
  FL_TRY(formats.inspect_parent_folders());
  const std::size_t root_bytes = as_prefix(files.address().path).size();
  FolderContents contents;
  std::vector<TableFile> saved_states;
  const auto add = [&](TableFile file) -> Result<> {
    const std::string path = file.key.substr(root_bytes);
    if (is_folder_marker(file)) {
      return {};
    }
    FL_TRY(formats.inspect(file.key));
    if (glob && !glob->matches(path.ends_with(kLinkSuffix) ? path.substr(0, path.size() - kLinkSuffix.size())
                                                           : path)) {
      return {};
    }
    if (path == "dataset_dict.json") {
      return fail(ErrorKind::failed,
                  "it is a DatasetDict, whose splits lie in subfolders. Load one of those, such as train");
    }
    const FileRole role = FL_TRY(role_of_path(path));
    if (role == FileRole::saved_state) {
      saved_states.push_back(std::move(file));
    } else if (role == FileRole::data || (role == FileRole::ambiguous && names_extension(glob))) {
      contents.data.push_back({.file = std::move(file)});
    } else if (role != FileRole::ignored) {
      (role == FileRole::ambiguous ? contents.ambiguous : contents.skipped).push_back(std::move(file));
    }
    const std::size_t count = std::max(
        {contents.data.size(), contents.ambiguous.size(), contents.skipped.size(), saved_states.size()});
    return count <= files.max_files() ? Result<>() : files.too_many_files();
  };
  FL_TRY(files.walk(add, cancel));
  if (contents.data.empty()) {
    FL_TRY(take_json_as_data(files, contents, cancel));
  }
  contents.skipped.append_range(FL_TRY(formats.take_uncommitted(contents.data)));
  for (const TableFile& state : saved_states) {
    FL_TRY(skip_unlisted_arrow_files(files, state, contents, cancel));
  }
  if (contents.data.empty()) {
    return glob ? fail(ErrorKind::not_found, "no file with rows matches {}", printable(glob->pattern))
                : fail(ErrorKind::not_found,
                       "there is no Parquet, Arrow or JSON Lines in it, nor Iceberg's metadata");
  }
  std::ranges::sort(contents.data, {}, [](const DataFile& data) { return std::string_view(data.file.key); });
  return contents;
}

}  // namespace feedline::table
