#include "control/cache_folders.h"

#include <fcntl.h>

#include <algorithm>
#include <filesystem>

namespace feedline {
namespace {

constexpr std::uint64_t kMaxMainFoldersBytes = kMiB;

/// What a cache folder holds that only the main folder's daemon uses. A greater value matters more.
enum class FolderState : std::uint8_t { none, local_data, unsent_writes };

bool has_entries(const std::string& folder) {
  std::error_code error;
  return !std::filesystem::is_empty(folder, error) && !error;
}

bool has_listings(const std::string& folder) {
  std::error_code error;
  return std::filesystem::exists(folder + "/catalog.db", error);
}

FolderState state_in(const std::string& folder) {
  if (has_entries(folder + "/unsent")) {
    return FolderState::unsent_writes;
  }
  bool has_local_data = has_entries(folder + "/parts") || has_entries(folder + "/snapshots");
  std::error_code error;
  for (std::filesystem::directory_iterator kind(folder + "/volumes/local", error);
       kind != std::filesystem::end(kind); kind.increment(error)) {
    has_local_data = has_local_data || has_entries(kind->path());
  }
  return has_local_data ? FolderState::local_data : FolderState::none;
}

bool is_usable_cache_folder(const std::string& folder) {
  return make_private_folder(folder) && open_file(folder + "/lock", O_RDWR | O_CREAT);
}

std::string main_folders_file(const std::string& state_folder) {
  return state_folder + "/main-cache-folders";
}

/// A folder within the daemon's home is stored as a relative path, so that the home can be moved.
std::string as_stored_folder(const std::string& folder, const std::string& state_folder) {
  return folder.substr(folder.starts_with(state_folder + '/') ? state_folder.size() + 1 : 0) + '\0';
}

/// The last main folder, and then the earlier ones that still had state.
std::vector<std::string> read_main_folders(const std::string& state_folder) {
  const std::string text = read_file(main_folders_file(state_folder), kMaxMainFoldersBytes).value_or("");
  std::vector<std::string> folders;
  for (const std::string_view folder : split(text, '\0')) {
    if (!folder.empty()) {
      folders.push_back(std::filesystem::path(state_folder) / folder);
    }
  }
  return folders;
}

/// Empty if the folder has no state that the daemon leaves unused.
std::string notice_about(const std::string& folder, bool is_listed) {
  switch (state_in(folder)) {
    case FolderState::unsent_writes:
      return format_text("{} has unsent writes, which this daemon doesn't send. To send them, {}", folder,
                         is_listed
                             ? "run `feedline stop`, and start the daemon again"
                             : "add it to --cache-dir, run `feedline stop`, and start the daemon again");
    case FolderState::local_data:
      return format_text(
          "{} has volumes, snapshots or unfinished uploads, which this daemon doesn't use. To use them, "
          "start a "
          "daemon with it as the only --cache-dir. Otherwise delete its folders volumes, snapshots and parts",
          folder);
    case FolderState::none:
      break;
  }
  return "";
}

}  // namespace

std::string choose_main_cache_folder(const std::vector<std::string>& folders,
                                     const std::string& state_folder) {
  if (folders.size() == 1) {
    return folders.front();
  }
  const std::vector<std::string> earlier = read_main_folders(state_folder);
  std::multimap<std::tuple<FolderState, bool, bool>, std::string, std::greater<>> ranked;
  for (const std::string& folder : folders) {
    const bool was_main = !earlier.empty() && earlier.front() == folder;
    ranked.emplace(std::tuple(state_in(folder), was_main, has_listings(folder)), folder);
  }
  for (const auto& [rank, folder] : ranked) {
    if (is_usable_cache_folder(folder)) {
      return folder;
    }
  }
  return folders.front();
}

void settle_cache_folders(Settings& settings, const std::string& state_folder) {
  // The supervisor of an earlier release sends no list.
  if (settings.cache_dirs.empty()) {
    settings.cache_dirs = {settings.cache_dir};
  }
  if (!is_usable_cache_folder(settings.cache_dir)) {
    settings.cache_dir = choose_main_cache_folder(settings.cache_dirs, state_folder);
  }
  const std::vector<std::string> earlier = read_main_folders(state_folder);
  std::vector<std::string> known = earlier;
  std::ranges::copy_if(settings.cache_dirs, std::back_inserter(known),
                       [&](const std::string& folder) { return !std::ranges::contains(earlier, folder); });

  std::string remembered = as_stored_folder(settings.cache_dir, state_folder);
  for (const std::string& folder : known) {
    const bool is_main = folder == settings.cache_dir;
    const bool is_listed = std::ranges::contains(settings.cache_dirs, folder);
    std::string notice = is_main ? "" : notice_about(folder, is_listed);
    remembered += notice.empty() ? "" : as_stored_folder(folder, state_folder);
    // A user who has deleted the only cache folder needn't be told so.
    const bool has_vanished = std::ranges::contains(earlier, folder) && !has_listings(folder);
    if (notice.empty() && has_vanished && (!is_main || settings.cache_dirs.size() > 1)) {
      notice = format_text(
          "{} was the main cache folder, and is now empty or can't be read. If it had unsent writes or "
          "volumes, "
          "mount its disk, list it in --cache-dir, and start the daemon again",
          folder);
    }
    if (notice.empty() && is_listed && (folder.contains(",/") || folder.contains(":/"))) {
      notice = format_text("{} is taken for one folder, since it exists. To name several, remove it", folder);
    }
    if (!notice.empty()) {
      log::warning("{}", notice);
      settings.cache_notices.push_back(std::move(notice));
    }
  }
  const std::string file = main_folders_file(state_folder);
  if (read_file(file, kMaxMainFoldersBytes) != remembered) {
    if (const Result<> saved = replace_file(file, remembered); !saved) {
      log::warning("{}", saved.error().message);
    }
  }
}

}  // namespace feedline
