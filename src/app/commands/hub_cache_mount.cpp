#include "app/commands/hub_cache_mount.h"

#include <filesystem>

#include "frontends/fuse/kernel/mount_point.h"
#include "sources/address/caller_variables.h"
#include "sources/address/hub_token.h"

namespace feedline {
namespace {

/// Mounting the Hub sends it no request, so only a daemon that hangs takes this long.
constexpr Duration kHubMountTimeout = 5s;

constexpr std::size_t kHubFolderDigits = 12;

bool has_repositories(const std::string& cache) {
  std::error_code ignored;
  auto entry = std::filesystem::directory_iterator(cache, ignored);
  while (entry != std::filesystem::directory_iterator() &&
         !entry->path().filename().string().contains("--")) {
    entry.increment(ignored);
  }
  return entry != std::filesystem::directory_iterator();
}

/// The same for jobs that reach the Hub in the same way, and with the same rights.
std::string folder_name_for(const Environment& environment) {
  std::string settings;
  for (const auto& [name, value] : variables_to_share(environment, "hf")) {
    settings += format_text("{}={}{}", name, value, '\0');
  }
  return principal_of(settings).substr(0, kHubFolderDigits);
}

}  // namespace

Result<std::string> mount_hub_cache(const Commands& commands) {
  Mount mount{.source = FL_TRY(commands.parse_target("hf://"))};
  const Environment& environment = mount.source.caller.environment;
  if (!variable(environment, {"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_HOME", "TRANSFORMERS_CACHE"})
           .empty()) {
    return "";
  }
  // The job may depend on those, as on a machine that can't reach the Hub.
  if (const std::string cache = hub_home_in(environment) + "/hub"; has_repositories(cache)) {
    return fail(ErrorKind::exists,
                "{} has models already. Empty it, or set HF_HUB_CACHE to a folder of `feedline mount hf://`",
                cache);
  }
  mount.folder = FL_TRY(commands.parse_path(commands.home().state + "/hub/" + folder_name_for(environment)));
  if (fuse::is_served(mount.folder)) {
    return mount.folder;
  }
  FL_TRY(fuse::open_device());
  const Result<Done> mounted =
      expect<Done>(send_command(connect_or_start_daemon(commands.home(), environment), mount, ignore_progress,
                                cancel_after(kHubMountTimeout)));
  // Another rank may have mounted it first, and a daemon in another container mounts it there.
  if (fuse::is_served(mount.folder)) {
    return mount.folder;
  }
  FL_TRY(mounted);
  return fail(ErrorKind::failed, "the daemon's mount {} doesn't show here", mount.folder);
}

}  // namespace feedline
