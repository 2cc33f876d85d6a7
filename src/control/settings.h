#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "base/log.h"
#include "base/units.h"
#include "control/daemon_home.h"
#include "core/tenant_quota.h"
#include "sources/address/source_address.h"

namespace feedline {

/// How a daemon runs.
struct Settings {
  std::vector<std::string> cache_dirs;     ///< As the user has listed them, each once.
  std::string cache_dir;                   ///< The main one among them. cache_folders.h chooses it.
  std::vector<std::string> cache_notices;  ///< The worker fills these in.

  std::uint64_t cache_size = 0;     ///< 0 for half of the free disk.
  std::uint64_t memory = 0;         ///< 0 for a share of the machine's.
  std::uint64_t max_bandwidth = 0;  ///< In bytes a second, or 0 for no limit.
  double keep_free = 0;             ///< The share of each cache disk that the cache leaves free.
  TenantQuotas tenant_quotas;
  Duration patience = 5min;  ///< How long requests to a failing source are retried.
  bool passthrough = true;   ///< These six are kernel features, used where the kernel has them.
  bool resend = true;
  bool no_open = true;
  bool file_mounts = true;
  bool expire_only = true;
  bool direct_writes = true;
  bool external_worker = false;
  log::Format log_format = log::Format::text;

  std::string snapshotter;             ///< The path of its socket, or empty.
  std::optional<SourceAddress> store;  ///< The last repository to search for volumes and images.

  std::string listen;         ///< HOST:PORT, or empty for a port of the loopback.
  std::string flight_listen;  ///< As `listen`, for Arrow Flight.
  std::string tls_cert;
  std::string tls_key;
  std::string tls_ca;
  bool insecure = false;
  Duration endpoint_ttl = 60s;
  std::string monitor_token;  ///< If empty, the daemon generates a token and saves it.

  std::string advertise;           ///< HOST:PORT, or empty for that of `listen`.
  std::string cluster;             ///< etcd://..., or empty.
  std::vector<std::string> peers;  ///< Each is HOST:PORT.
  std::string zone;
  Duration lease = 10s;
  Duration repair_after = 5min;
  std::string token;        ///< The members' shared secret. Empty unless the daemon is in a cluster.
  std::string other_token;  ///< Accepted too, while the token is being replaced.
  std::string url;          ///< Of the HTTP listener. The supervisor fills in this and `flight_url`.
  std::string flight_url;

  [[nodiscard]] bool is_member() const { return !cluster.empty() || !peers.empty(); }
};

/// Describes one setting. Each is a flag of `serve`, an environment variable and a key of config.toml.
struct SettingSpec {
  const char* name;
  const char* value;  ///< The value's placeholder in the help. Null for a switch.
  const char* help;
  bool is_list = false;  ///< Its flag may be repeated, and its key may have an array.
};

std::span<const SettingSpec> setting_specs();

/// Values as the user wrote them, by name. The name `config` gives another file. Each item of a repeated flag
/// or an array ends in kItemEnd.
using SettingFlags = std::map<std::string, std::string>;
inline constexpr char kItemEnd = '\0';

/// Splits `text` at commas and line ends, and at colons before a `/` or a `~`. A text that names an existing
/// folder is not split. The paths are made absolute by `resolve`.
Result<std::vector<std::string>> parse_folder_list(
    std::string_view text, const std::function<std::string(const std::string&)>& resolve);

/// A flag overrides an environment variable, which overrides the file.
Result<Settings> load_settings(const SettingFlags& flags, const Environment& environment,
                               const DaemonHome& home);

/// Turns `cache-size` into `CACHE_SIZE`.
std::string as_variable_name(std::string_view key);

/// Reads true, yes, on or 1, and their opposites.
Result<bool> parse_switch(std::string_view text);

/// Reads the text of a config.toml.
Result<SettingFlags> parse_config(std::string_view text);

}  // namespace feedline
