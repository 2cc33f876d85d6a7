#pragma once

#include <string>

#include "os/process.h"

namespace feedline {

/// The paths of one daemon's state, settings and cache. All are absolute.
struct DaemonHome {
  std::string state;  ///< The folder of the socket, the lock and the log.
  std::string config;
  std::string cache;

  [[nodiscard]] std::string socket() const { return state + "/control.sock"; }
  [[nodiscard]] std::string lock() const { return state + "/daemon.lock"; }
  [[nodiscard]] std::string log() const { return state + "/feedline.log"; }
  [[nodiscard]] std::string pool_metrics() const { return state + "/pools.prom"; }
};

/// Uses FEEDLINE_HOME if it is set, and the XDG folders otherwise.
Result<DaemonHome> find_home(const Environment& environment);

/// Makes a path absolute, and expands a leading `~`. The path need not exist, and may be a dead mount.
std::string resolve_path(std::string_view path, const Environment& environment,
                         const std::string& base = ".");

}  // namespace feedline
