#include "control/settings.h"

#include <toml++/toml.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "cluster/etcd_address/etcd_address.h"
#include "net/tcp.h"

namespace feedline {
namespace {

/// The databases and one pack must fit.
constexpr std::uint64_t kMinCacheSize = 4 * kMiB;

/// Each of the four uses of memory needs room for a few chunks.
constexpr std::uint64_t kMinMemory = 32 * kMiB;

/// At a lower rate, a store would close connections that wait for their turn.
constexpr std::uint64_t kMinBandwidth = 1'000'000;

constexpr std::uint64_t kMaxConfigBytes = 64 * kKiB;

/// With a fixed list, every member pings every other twice a second.
constexpr std::size_t kMaxPeers = 128;

/// The disk cache has a bit for each.
constexpr std::size_t kMaxCacheFolders = 64;

/// etcd grants no shorter lease, and nobody would wait longer for a dead holder's lock.
constexpr Duration kMinLease = 2s;
constexpr Duration kMaxLease = 1h;

constexpr std::array kSettingSpecs = std::to_array<SettingSpec>({
    {"cache-dir", "DIR",
     "Where cached data lies. Choose the fastest local disk, and repeat the flag for several", true},
    {"cache-size", "SIZE", "The most disk to use, on all of them together (default: half of what is free)"},
    {"keep-free", "PERCENT",
     "Shrink the cache while less of its disk is free than this, as in 20% (default: 0%)"},
    {"tenant-quota", "LIST",
     "What a Kubernetes namespace may fill with volumes, tables and unsent writes, as in *=50%,team=2TB",
     true},
    {"memory", "SIZE",
     "The most memory for buffers and listings (default: 1/16 of the machine's, at least 512MiB)"},
    {"max-bandwidth", "RATE",
     "The most to download, and to upload, as in 2GB/s or 10Gbit/s (default: no limit)"},
    {"patience", "TIME", "How long a read waits out a fault of its source (default: 5m)"},
    {"disable", "LIST",
     "Features of the kernel to do without: passthrough, resend, no-open, file-mounts, expire-only, "
     "direct-writes",
     true},
    {"listen", "HOST:PORT",
     "Where the S3 endpoint and the peers are served (default: a free port of 127.0.0.1, which it keeps)"},
    {"flight-listen", "HOST:PORT", "Where tables are served over Arrow Flight (default: another such port)"},
    {"tls-cert", "FILE", "The endpoint's certificate and its chain, in PEM"},
    {"tls-key", "FILE", "The certificate's key, in PEM"},
    {"tls-ca", "FILE", "The authority that members trust, and that `feedline env` tells clients to"},
    {"insecure", nullptr, "Listen beyond loopback without TLS"},
    {"endpoint-ttl", "TIME", "How soon a change of a source shows at the endpoint (default: 60s)"},
    {"cluster", "URL",
     "Join the cluster at etcd://HOST:PORT[,...][/NAME]. It needs --listen and FEEDLINE_TOKEN"},
    {"peers", "LIST", "Without etcd: the members, as HOST:PORT,...", true},
    {"advertise", "HOST:PORT", "Where others reach this daemon, if not at --listen"},
    {"zone", "NAME",
     "This machine's zone. Bytes then cross into it once, and replicas lie in different zones"},
    {"lease", "TIME", "How long a silent member stays registered, and keeps its locks (default: 10s)"},
    {"repair-after", "TIME", "How long a member may be absent before its data moves to others (default: 5m)"},
    {"snapshotter", "SOCKET", "Be a snapshotter for containerd, which then starts preloaded images at once"},
    {"store", "SOURCE", "A store in which volumes and images are looked for, if this machine lacks them"},
    {"external-worker", nullptr, "Start no worker, and wait for one from another container"},
    {"log-format", "NAME", "text, or json for an object on each line (default: text)"},
});

constexpr std::array<std::pair<std::string_view, std::string Settings::*>, 4> kPathSettings{
    {{"snapshotter", &Settings::snapshotter},
     {"tls-cert", &Settings::tls_cert},
     {"tls-key", &Settings::tls_key},
     {"tls-ca", &Settings::tls_ca}}};

Result<std::uint64_t> parse_size_at_least(std::string_view text, std::uint64_t least) {
  const std::uint64_t size = FL_TRY(parse_size(text));
  if (size < least) {
    return fail(ErrorKind::usage, "{} is too little. Give at least {}", printable(text), format_size(least));
  }
  return size;
}

Result<std::uint64_t> parse_max_bandwidth(std::string_view text) {
  const std::string word = lower_case(trim(text));
  const std::uint64_t rate = word == "none" || word == "unlimited" ? 0 : FL_TRY(parse_rate(text));
  if (rate > 0 && rate < kMinBandwidth) {
    return fail(ErrorKind::usage, "{} is too little. Give at least 1MB/s", printable(text));
  }
  return rate;
}

/// The words of a list that may be written with commas, as an array, or with a repeated flag.
std::vector<std::string> words_of_list(std::string_view text) {
  std::vector<std::string> words;
  for (const std::string_view item : split(text, kItemEnd)) {
    for (const std::string_view word : split(item, ',')) {
      words.emplace_back(word);
    }
  }
  return words;
}

Result<double> parse_percent(std::string_view text) {
  constexpr double kWhole = 100;
  const std::string_view word = trim(text);
  const std::optional<double> percent =
      word.ends_with('%') ? parse_number<double>(trim(word.substr(0, word.size() - 1))) : std::nullopt;
  if (!percent || !(*percent >= 0 && *percent <= kWhole)) {  // NOLINT(readability-simplify-boolean-expr): NaN
    return fail(ErrorKind::usage, "{} is no percentage from 0% to 100%", printable(text));
  }
  return *percent / kWhole;
}

Result<TenantQuotas> parse_tenant_quotas(std::string_view list) {
  TenantQuotas quotas;
  for (const std::string& word : words_of_list(list)) {
    const std::size_t equals = word.find('=');
    const std::string name = equals == std::string::npos ? "*" : lower_case(trim(word.substr(0, equals)));
    const std::string_view amount = trim(std::string_view(word).substr(equals + 1));
    if (amount.ends_with('%')) {
      quotas[name] = {.share = FL_TRY(parse_percent(amount))};
    } else if (!trim(word).empty()) {
      quotas[name] = {.bytes = FL_TRY(parse_size(amount))};
    }
  }
  return quotas;
}

/// Returns the paths in one item of a list of folders.
std::vector<std::string> split_folders(std::string_view item) {
  std::vector<std::string> paths(1);
  for (std::size_t at = 0; at < item.size(); ++at) {
    const std::string_view rest = trim(item.substr(at + 1));
    const bool is_before_path = rest.empty() || rest.starts_with('/') || rest.starts_with('~');
    if (item[at] == ',' || item[at] == '\n' || (item[at] == ':' && is_before_path)) {
      paths.emplace_back();
    } else {
      paths.back() += item[at];
    }
  }
  return paths;
}

Result<> check_cache_folders(const std::vector<std::string>& folders, bool has_snapshotter) {
  for (const std::string& folder : folders) {
    for (const std::string& other : folders) {
      if (other.starts_with(folder + '/')) {
        return fail(ErrorKind::usage, "--cache-dir: {} lies within {}. Give folders that lie side by side",
                    printable(other), printable(folder));
      }
    }
    if (has_snapshotter && folder.find_first_of(":,\\") != std::string::npos) {
      return fail(
          ErrorKind::usage,
          "--snapshotter: an overlay can't lie in {}. Choose a --cache-dir with no colon, comma or backslash",
          printable(folder));
    }
  }
  return {};
}

Result<> disable_features(std::string_view list, Settings& settings) {
  const std::map<std::string, bool*> features = {
      {"passthrough", &settings.passthrough}, {"resend", &settings.resend},
      {"no-open", &settings.no_open},         {"file-mounts", &settings.file_mounts},
      {"expire-only", &settings.expire_only}, {"direct-writes", &settings.direct_writes}};
  for (const std::string& word : words_of_list(list)) {
    if (const auto feature = features.find(lower_case(trim(word))); feature != features.end()) {
      *feature->second = false;
    } else if (!trim(word).empty()) {
      return fail(ErrorKind::usage,
                  "{} is none of passthrough, resend, no-open, file-mounts, expire-only and direct-writes",
                  printable(word));
    }
  }
  return {};
}

Result<std::vector<std::string>> parse_peers(std::string_view list) {
  std::vector<std::string> peers;
  for (const std::string& word : words_of_list(list)) {
    if (const std::string peer = trim(word).empty() ? "" : FL_TRY(parse_host_and_port(word)).text();
        !peer.empty() && !std::ranges::contains(peers, peer)) {
      peers.push_back(peer);
    }
    if (peers.size() > kMaxPeers) {
      return fail(ErrorKind::usage, "a fixed list has at most {} members. Use --cluster for more", kMaxPeers);
    }
  }
  if (peers.empty()) {
    return fail(ErrorKind::usage, "it names no member. Write it as in node1:9400,node2:9400");
  }
  return peers;
}

Result<Duration> parse_lease(std::string_view text) {
  const Duration lease = FL_TRY(parse_duration(text));
  if (lease < kMinLease || lease > kMaxLease) {
    return fail(ErrorKind::usage, "{} is not between {} and {}", printable(text), format_duration(kMinLease),
                format_duration(kMaxLease));
  }
  return lease;
}

/// A zone is what a label of Kubernetes can hold.
Result<std::string> parse_zone(std::string_view text) {
  constexpr std::size_t kMaxZoneBytes = 63;
  std::string zone = lower_case(trim(text));
  if (zone.size() > kMaxZoneBytes ||
      zone.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-_.") != std::string::npos) {
    return fail(ErrorKind::usage, "{} is no name of up to {} letters, digits, dots, hyphens and underscores",
                printable(text), kMaxZoneBytes);
  }
  return zone;
}

Result<log::Format> parse_log_format(std::string_view text) {
  const std::string word = lower_case(trim(text));
  if (word != "text" && word != "json") {
    return fail(ErrorKind::usage, "{} is neither text nor json", printable(text));
  }
  return word == "json" ? log::Format::json : log::Format::text;
}

Result<> check_membership(Settings& settings, const Environment& environment) {
  const char* flag = settings.cluster.empty() ? "--peers" : "--cluster";
  if (!settings.cluster.empty() && !settings.peers.empty()) {
    return fail(ErrorKind::usage, "--cluster and --peers are two ways to name the members. Give one");
  }
  FL_TRY(
      settings.cluster.empty()
          ? Result<cluster::EtcdAddress>()
          : cluster::parse_etcd_address(settings.cluster, environment).transform_error(with_context(flag)));
  if (settings.listen.empty()) {
    return fail(ErrorKind::usage, "{} needs --listen, an address at which the other members reach this one",
                flag);
  }
  settings.token = variable(environment, {"FEEDLINE_TOKEN"});
  settings.other_token = variable(environment, {"FEEDLINE_OTHER_TOKEN"});
  if (settings.token.empty()) {
    return fail(ErrorKind::usage,
                "{} needs FEEDLINE_TOKEN, a secret that all members share. `openssl rand -hex 32` makes one",
                flag);
  }
  return {};
}

/// `resolve` makes a path absolute.
Result<> apply_setting(std::string_view name, const std::string& text,
                       const std::function<std::string(const std::string&)>& resolve, Settings& settings) {
  if (const auto* path = std::ranges::find(kPathSettings, name, &decltype(kPathSettings)::value_type::first);
      path != kPathSettings.end()) {
    if (trim(text).empty()) {
      return fail(ErrorKind::usage, "it is empty. Name a path, or leave it out");
    }
    // Don't resolve a certificate's own symbolic link, since a renewal changes where the link points.
    const std::filesystem::path given = text;
    settings.*path->second = name.starts_with("tls") && given.has_filename()
                                 ? std::filesystem::path(resolve(given.parent_path())) / given.filename()
                                 : std::filesystem::path(resolve(text));
  } else if (name == "cache-dir") {
    settings.cache_dirs = FL_TRY(parse_folder_list(text, resolve));
  } else if (name == "listen" || name == "flight-listen") {
    FL_TRY(parse_host_and_port(text));
    (name == "listen" ? settings.listen : settings.flight_listen) = trim(text);
  } else if (name == "store") {
    settings.store =
        FL_TRY(parse_repository(is_source_address(trim(text)) || trim(text).empty() ? text : resolve(text)));
  } else if (name == "advertise") {
    settings.advertise = FL_TRY(parse_host_and_port(text)).text();
  } else if (name == "cluster") {
    FL_TRY(cluster::parse_etcd_address(text, {}));
    settings.cluster = trim(text);
  } else if (name == "peers") {
    settings.peers = FL_TRY(parse_peers(text));
  } else if (name == "zone") {
    settings.zone = FL_TRY(parse_zone(text));
  } else if (name == "repair-after") {
    settings.repair_after = FL_TRY(parse_duration(text));
  } else if (name == "lease") {
    settings.lease = FL_TRY(parse_lease(text));
  } else if (name == "insecure" || name == "external-worker") {
    (name == "insecure" ? settings.insecure : settings.external_worker) = FL_TRY(parse_switch(text));
  } else if (name == "log-format") {
    settings.log_format = FL_TRY(parse_log_format(text));
  } else if (name == "endpoint-ttl") {
    settings.endpoint_ttl = FL_TRY(parse_duration(text));
  } else if (name == "cache-size") {
    settings.cache_size = FL_TRY(parse_size_at_least(text, kMinCacheSize));
  } else if (name == "keep-free") {
    settings.keep_free = FL_TRY(parse_percent(text));
  } else if (name == "tenant-quota") {
    settings.tenant_quotas = FL_TRY(parse_tenant_quotas(text));
  } else if (name == "memory") {
    settings.memory = FL_TRY(parse_size_at_least(text, kMinMemory));
  } else if (name == "max-bandwidth") {
    settings.max_bandwidth = FL_TRY(parse_max_bandwidth(text));
  } else if (name == "patience") {
    settings.patience = FL_TRY(parse_duration(text));
  } else {
    FL_TRY(disable_features(text, settings));
  }
  return {};
}

std::optional<std::string> toml_as_text(const toml::node& value, bool is_list) {
  if (const toml::array* items = value.as_array()) {
    std::string list;
    for (const toml::node& item : *items) {
      if (!is_list || !item.is_string()) {
        return std::nullopt;
      }
      list += item.value<std::string>().value_or("") + kItemEnd;
    }
    return is_list ? std::optional(list) : std::nullopt;
  }
  if (value.is_boolean()) {
    return format_text("{}", value.value_or(false));
  }
  if (value.is_number()) {
    return value.is_integer() ? std::to_string(value.value_or<std::int64_t>(0))
                              : format_text("{:f}", value.value_or(0.0));
  }
  return value.value<std::string>();
}

}  // namespace

std::span<const SettingSpec> setting_specs() {
  return kSettingSpecs;
}

std::string as_variable_name(std::string_view key) {
  std::string name = upper_case(trim(key));
  std::ranges::replace(name, '-', '_');
  return name;
}

Result<bool> parse_switch(std::string_view text) {
  const std::string word = lower_case(trim(text));
  const bool is_on = word == "true" || word == "yes" || word == "on" || word == "1";
  if (!is_on && word != "false" && word != "no" && word != "off" && word != "0") {
    return fail(ErrorKind::usage, "{} is neither true nor false", printable(text));
  }
  return is_on;
}

Result<std::vector<std::string>> parse_folder_list(
    std::string_view text, const std::function<std::string(const std::string&)>& resolve) {
  std::vector<std::string> folders;
  for (const std::string_view item : split(text, kItemEnd)) {
    std::error_code missing;
    const bool exists = !item.empty() && std::filesystem::is_directory(resolve(std::string(item)), missing);
    for (const std::string& piece : exists ? std::vector{std::string(item)} : split_folders(item)) {
      const std::string path(exists ? piece : trim(piece));
      if (path.starts_with('[') && !exists) {
        return fail(ErrorKind::usage, "{} is no path. Write a list as /mnt/one,/mnt/two", printable(item));
      }
      if (!path.empty() && !std::ranges::contains(folders, resolve(path))) {
        folders.push_back(resolve(path));
      }
    }
  }
  if (folders.empty()) {
    return fail(ErrorKind::usage, "it is empty. Name a path, or leave it out");
  }
  if (folders.size() > kMaxCacheFolders) {
    return fail(ErrorKind::usage, "it names {} folders, and a cache has at most {}", folders.size(),
                kMaxCacheFolders);
  }
  return folders;
}

Result<SettingFlags> parse_config(std::string_view text) {
  toml::table table;
  try {
    table = toml::parse(text);
  } catch (const toml::parse_error& error) {
    return fail(ErrorKind::usage, "line {}: {}. A line looks like: cache-size = \"100GiB\"",
                error.source().begin.line, error.description());
  }
  SettingFlags values;
  for (const auto& [key, value] : table) {
    std::string name = lower_case(trim(key.str()));
    std::ranges::replace(name, '_', '-');
    const auto* spec = std::ranges::find(kSettingSpecs, name, &SettingSpec::name);
    if (spec == kSettingSpecs.end()) {
      return fail(ErrorKind::usage, "{} is not a setting. `feedline serve --help` lists them",
                  printable(key.str()));
    }
    const std::optional<std::string> written = toml_as_text(value, spec->is_list);
    if (!written || !values.emplace(name, trim(*written)).second) {
      return fail(ErrorKind::usage, "{} needs one value, in quotes{}", name,
                  spec->is_list ? ", or an array of such values" : "");
    }
  }
  return values;
}

Result<Settings> load_settings(const SettingFlags& flags, const Environment& environment,
                               const DaemonHome& home) {
  const std::string named =
      flags.contains("config") ? flags.at("config") : variable(environment, {"FEEDLINE_CONFIG"});
  const std::string path = named.empty() ? home.config : resolve_path(named, environment);
  Result<std::string> text = read_file(path, kMaxConfigBytes);
  if (named.empty() && failed_as(text, ErrorKind::not_found)) {
    text = "";
  }
  const SettingFlags file = FL_TRY(parse_config(FL_TRY(text)).transform_error(with_context(path)));

  Settings settings{.monitor_token = variable(environment, {"FEEDLINE_MONITOR_TOKEN"})};
  const auto from_here = [&](const std::string& named_path) { return resolve_path(named_path, environment); };
  const auto from_file = [&](const std::string& named_path) {
    return resolve_path(named_path, environment, std::filesystem::path(path).parent_path());
  };
  for (const auto& [name, value, help, is_list] : kSettingSpecs) {
    const std::string variable_name = "FEEDLINE_" + as_variable_name(name);
    const std::string from_variable = variable(environment, {variable_name.c_str()});
    if (flags.contains(name)) {
      FL_TRY(apply_setting(name, flags.at(name), from_here, settings)
                 .transform_error(with_context(format_text("--{}", name))));
    } else if (!from_variable.empty()) {
      FL_TRY(apply_setting(name, from_variable, from_here, settings)
                 .transform_error(with_context(variable_name)));
    } else if (file.contains(name)) {
      FL_TRY(apply_setting(name, file.at(name), from_file, settings)
                 .transform_error(with_context(format_text("{}: {}", path, name))));
    }
  }
  if (settings.tls_cert.empty() != settings.tls_key.empty()) {
    return fail(ErrorKind::usage, "tls-cert and tls-key go together. Give both, or neither");
  }
  FL_TRY(settings.is_member() ? check_membership(settings, environment) : Result<>());
  if (settings.cache_dirs.empty()) {
    settings.cache_dirs = {from_here(home.cache)};
  }
  FL_TRY(check_cache_folders(settings.cache_dirs, !settings.snapshotter.empty()));
  settings.cache_dir = settings.cache_dirs.front();
  return settings;
}

}  // namespace feedline
