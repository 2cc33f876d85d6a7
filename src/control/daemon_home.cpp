#include "control/daemon_home.h"

#include <filesystem>

#include "os/machine.h"

namespace feedline {

Result<DaemonHome> find_home(const Environment& environment) {
  if (const std::string named = variable(environment, {"FEEDLINE_HOME"}); !named.empty()) {
    const std::string folder = resolve_path(named, environment);
    return DaemonHome{.state = folder, .config = folder + "/config.toml", .cache = folder + "/cache"};
  }
  const std::string user = variable(environment, {"HOME"});
  if (user.empty()) {
    return fail(ErrorKind::failed, "neither HOME nor FEEDLINE_HOME is set. Set one of them");
  }
  const auto folder = [&](const char* name, const char* fallback) {
    const std::string named = variable(environment, {name});
    return resolve_path(named.starts_with('/') ? named : user + fallback, environment) + "/feedline";
  };
  // The machines of a cluster often share the user's home folder.
  return DaemonHome{.state = format_text("{}/{}", folder("XDG_STATE_HOME", "/.local/state"), host_name()),
                    .config = folder("XDG_CONFIG_HOME", "/.config") + "/config.toml",
                    .cache = folder("XDG_CACHE_HOME", "/.cache")};
}

std::string resolve_path(std::string_view path, const Environment& environment, const std::string& base) {
  std::string text(path);
  if (text == "~" || text.starts_with("~/")) {
    text.replace(0, 1, variable(environment, {"HOME"}));
  }
  std::error_code error;
  std::filesystem::path resolved = "/";
  // Resolve one component at a time, since every system call on a dead mount fails.
  for (const auto& part :
       std::filesystem::absolute(base / std::filesystem::path(text), error).relative_path()) {
    if (part == "..") {
      resolved = resolved.parent_path();
    } else if (!part.empty() && part != ".") {
      resolved /= part;
      const std::filesystem::path real = std::filesystem::canonical(resolved, error);
      resolved = error ? resolved : real;
    }
  }
  return resolved;
}

}  // namespace feedline
