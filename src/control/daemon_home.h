#pragma once

#include <string>

#include "os/process.h"

namespace feedline {

/// Where one daemon keeps its state. All paths are absolute.
struct DaemonHome {
  std::string state;  ///< The folder of the socket, the lock and the log.
  std::string config;
  std::string cache;

  [[nodiscard]] std::string socket() const { return state + "/control.sock"; }
  [[nodiscard]] std::string lock() const { return state + "/daemon.lock"; }
  [[nodiscard]] std::string log() const { return state + "/feedline.log"; }
};

/// FEEDLINE_HOME, or else the XDG folders.
Result<DaemonHome> find_home(const Environment& environment);

/// Makes a path absolute, with a leading `~` as the home folder. It needn't exist, and may be a dead mount.
std::string resolve_path(std::string_view path, const Environment& environment,
                         const std::string& base = ".");

}  // namespace feedline
