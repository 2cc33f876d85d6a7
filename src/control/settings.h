#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "base/log.h"
#include "base/units.h"
#include "control/daemon_home.h"
#include "sources/address/source_address.h"

namespace feedline {

/// How a daemon runs.
struct Settings {
  std::string cache_dir;
  std::uint64_t cache_size = 0;  ///< 0 for half of the free disk.
  std::uint64_t memory = 512 * kMiB;
  Duration patience = 5min;
  bool passthrough = true;  ///< These are features of the kernel, which are used where it has them.
  bool resend = true;
  bool no_open = true;
  bool file_mounts = true;
  bool expire_only = true;
  bool external_worker = false;
  log::Format log_format = log::Format::text;

  std::string snapshotter;             ///< The path of its socket, or empty.
  std::optional<SourceAddress> store;  ///< Where volumes and images are looked for last.

  std::string listen;         ///< HOST:PORT, or empty for a port of the loopback.
  std::string flight_listen;  ///< The same.
  std::string tls_cert;
  std::string tls_key;
  std::string tls_ca;
  bool insecure = false;
  Duration endpoint_ttl = 60s;
  std::string monitor_token;  ///< Empty for one that the daemon makes and keeps.

  std::string advertise;           ///< HOST:PORT, or empty for that of `listen`.
  std::string cluster;             ///< etcd://..., or empty.
  std::vector<std::string> peers;  ///< Each is HOST:PORT.
  Duration lease = 10s;
  std::string token;  ///< The members' secret. It is empty unless the daemon is one.
  std::string url;    ///< Of the listener. The supervisor fills these two in.
  std::string flight_url;

  [[nodiscard]] bool is_member() const { return !cluster.empty() || !peers.empty(); }
};

/// One setting, which is a flag of `serve`, a variable and a key of the file.
struct SettingSpec {
  const char* name;
  const char* value;  ///< Null for a switch.
  const char* help;
};

std::span<const SettingSpec> setting_specs();

/// Values as the user wrote them, by name. The name `config` gives another file.
using SettingFlags = std::map<std::string, std::string>;

/// A flag counts before a variable, and that before the file.
Result<Settings> load_settings(const SettingFlags& flags, const Environment& environment,
                               const DaemonHome& home);

/// Reads true, yes, on or 1, and their opposites.
Result<bool> parse_switch(std::string_view text);

/// Reads the text of a config.toml.
Result<SettingFlags> parse_config(std::string_view text);

}  // namespace feedline
