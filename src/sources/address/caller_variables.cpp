#include "sources/address/caller_variables.h"

#include <fnmatch.h>
#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <set>

#include "base/units.h"
#include "sources/address/hub_token.h"
#include "sources/address/source_address.h"

namespace feedline {
namespace {

// The lists name variables one by one, since a vendor's prefix also covers the keys of its other services,
// such as AWS_BEARER_TOKEN_BEDROCK, GOOGLE_API_KEY and AZURE_OPENAI_API_KEY.

constexpr std::array kTenantVariables{"FEEDLINE_TENANT*"};

/// storage_options.h explains them.
constexpr std::array kStorageVariables{"FEEDLINE_WRITE_*"};

constexpr std::array kNetworkVariables{"HTTP_PROXY",     "http_proxy",        "HTTPS_PROXY",   "https_proxy",
                                       "NO_PROXY",       "no_proxy",          "SSL_CERT_FILE", "SSL_CERT_DIR",
                                       "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"};

/// A cloud's SDK runs as a program, which reads files in the home folder and may start others, such as `az`.
constexpr std::array kSdkProgramVariables{
    "HOME", "PATH", "LD_LIBRARY_PATH", "TMPDIR", "OPENSSL_CONF", "OPENSSL_MODULES", "ALL_PROXY", "all_proxy"};

constexpr std::array kAwsVariables{"AWS_ACCESS_KEY_ID",
                                   "AWS_ACCOUNT_ID*",
                                   "AWS_CA_BUNDLE",
                                   "AWS_CONFIG_FILE",
                                   "AWS_CONTAINER_AUTHORIZATION_TOKEN*",
                                   "AWS_CONTAINER_CREDENTIALS_*_URI",
                                   "AWS_DEFAULTS_MODE",
                                   "AWS_DEFAULT_PROFILE",
                                   "AWS_DEFAULT_REGION",
                                   "AWS_EC2_METADATA_*",
                                   "AWS_ENDPOINT_URL*",
                                   "AWS_EXECUTION_ENV",
                                   "AWS_IAM_ROLE_*",
                                   "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS",
                                   "AWS_LOGIN_CACHE_DIRECTORY",
                                   "AWS_MAX_ATTEMPTS",
                                   "AWS_METADATA_SERVICE_*",
                                   "AWS_NO_SIGN_REQUEST",
                                   "AWS_PROFILE",
                                   "AWS_REGION",
                                   "AWS_REQUEST_CHECKSUM_CALCULATION",
                                   "AWS_REQUEST_PAYER",
                                   "AWS_RESPONSE_CHECKSUM_VALIDATION",
                                   "AWS_RETRY_MODE",
                                   "AWS_ROLE_ARN",
                                   "AWS_ROLE_SESSION_NAME",
                                   "AWS_S3_ADDRESSING_STYLE",
                                   "AWS_S3_DISABLE_*",
                                   "AWS_S3_USE_ARN_REGION",
                                   "AWS_S3_US_EAST_1_REGIONAL_ENDPOINT",
                                   "AWS_SECRET_ACCESS_KEY",
                                   "AWS_SESSION_TOKEN",
                                   "AWS_SHARED_CREDENTIALS_FILE",
                                   "AWS_STS_REGIONAL_ENDPOINTS",
                                   "AWS_USE_*_ENDPOINT",
                                   "AWS_WEB_IDENTITY_TOKEN_FILE"};

constexpr std::array kGoogleVariables{"CLOUDSDK_AUTH_ACCESS_TOKEN",
                                      "CLOUD_STORAGE_EMULATOR_ENDPOINT",
                                      "GCE_METADATA_*",
                                      "GOOGLE_APPLICATION_CREDENTIALS",
                                      "GOOGLE_CLOUD_CPP_*",
                                      "GOOGLE_CLOUD_QUOTA_PROJECT",
                                      "GOOGLE_CLOUD_UNIVERSE_DOMAIN",
                                      "GOOGLE_GCLOUD_ADC_PATH_OVERRIDE",
                                      "NO_GCE_CHECK",
                                      "STORAGE_EMULATOR_HOST"};

constexpr std::array kAzureVariables{"AZURE_AUTHORITY_HOST",
                                     "AZURE_CLIENT_CERTIFICATE_PATH",
                                     "AZURE_CLIENT_ID",
                                     "AZURE_CLIENT_SECRET",
                                     "AZURE_CONFIG_DIR",
                                     "AZURE_FEDERATED_TOKEN_FILE",
                                     "AZURE_IDENTITY_DISABLE_MULTITENANTAUTH",
                                     "AZURE_POD_IDENTITY_AUTHORITY_HOST",
                                     "AZURE_STORAGE_ACCOUNT",
                                     "AZURE_STORAGE_ACCOUNT_KEY",
                                     "AZURE_STORAGE_ACCOUNT_NAME",
                                     "AZURE_STORAGE_ANON",
                                     "AZURE_STORAGE_CONNECTION_STRING",
                                     "AZURE_STORAGE_KEY",
                                     "AZURE_STORAGE_SAS_TOKEN",
                                     "AZURE_STORAGE_SERVICE_ENDPOINT",
                                     "AZURE_TENANT_ID",
                                     "AZURE_TOKEN_CREDENTIALS",
                                     "IDENTITY_ENDPOINT",
                                     "IDENTITY_HEADER",
                                     "IDENTITY_SERVER_THUMBPRINT",
                                     "IMDS_ENDPOINT",
                                     "MSI_ENDPOINT",
                                     "MSI_SECRET"};

constexpr std::array kHubVariables{"HF_ENDPOINT", "HF_TOKEN"};

/// Feedline's own secrets and those of other kinds of source, which a credential helper doesn't get.
constexpr std::array kNoHelperVariables{
    "FEEDLINE_TOKEN",     "FEEDLINE_OTHER_TOKEN",   "FEEDLINE_MONITOR_TOKEN",
    "FEEDLINE_CATALOG_*", "ETCDCTL_USER",           "ETCDCTL_PASSWORD",
    "HF_TOKEN",           "HUGGING_FACE_HUB_TOKEN", "AZURE_STORAGE_*"};

/// Records that a helper was found, so that its variables survive a start at which the configuration can't be
/// read, as when the home folder is not mounted yet.
constexpr const char* kHelperVariable = "FEEDLINE_CREDENTIAL_HELPER";

bool matches_any(const std::string& name, std::span<const char* const> patterns) {
  return std::ranges::any_of(patterns,
                             [&](const char* pattern) { return ::fnmatch(pattern, name.c_str(), 0) == 0; });
}

/// Without HOME, as under systemd, the AWS SDK takes the folder from the user database.
std::string home_folder_in(const Environment& environment) {
  if (std::string home = variable(environment, {"HOME"}); !home.empty()) {
    return home;
  }
  passwd entry{};
  passwd* found = nullptr;
  std::string strings(16 * kKiB, '\0');
  ::getpwuid_r(::getuid(), &entry, strings.data(), strings.size(), &found);
  return found != nullptr ? found->pw_dir : "";
}

/// The text of the file that a variable names, or else of one in the home folder. Empty if there is none.
std::string configuration_of(const Caller& caller, const char* name, const char* in_home) {
  const std::string named = variable(caller.environment, {name});
  const std::string path = named.empty() ? home_folder_in(caller.environment) + in_home : named;
  return read_file(caller.absolute(path), 16 * kMiB).value_or("");
}

/// The settings of each AWS profile, by its name.
using AwsProfiles = std::map<std::string, std::map<std::string, std::string>>;

void add_aws_profiles(std::string_view text, AwsProfiles& profiles) {
  constexpr std::string_view kProfileWord = "profile";
  const auto before_comment = [](std::string_view value) {
    return trim(value.substr(0, std::min(value.find(" #"), value.find(" ;"))));
  };
  std::string profile;
  for (std::string_view line : split(text, '\n')) {
    line = trim(line);
    if (line.starts_with('[')) {
      const std::string_view title = trim(line.substr(0, line.find(']')), "[ \t");
      const std::string_view word = title.substr(0, title.find_first_of(" \t"));
      profile = word == kProfileWord && word != title ? trim(title.substr(word.size())) : title;
    } else if (const std::size_t equals = line.find('='); equals != std::string_view::npos) {
      profiles[profile][lower_case(trim(line.substr(0, equals)))] = before_comment(line.substr(equals + 1));
    }
  }
}

bool has_aws_helper(const Caller& caller) {
  const Environment& environment = caller.environment;
  if (!variable(environment, {"AWS_ACCESS_KEY_ID"}).empty() &&
      !variable(environment, {"AWS_SECRET_ACCESS_KEY"}).empty()) {
    return false;
  }
  AwsProfiles profiles;
  add_aws_profiles(configuration_of(caller, "AWS_CONFIG_FILE", "/.aws/config"), profiles);
  add_aws_profiles(configuration_of(caller, "AWS_SHARED_CREDENTIALS_FILE", "/.aws/credentials"), profiles);
  // The SDK's parts disagree on which of the two variables comes first.
  for (std::string name : {variable(environment, {"AWS_PROFILE", "AWS_DEFAULT_PROFILE"}),
                           variable(environment, {"AWS_DEFAULT_PROFILE", "AWS_PROFILE"})}) {
    name = name.empty() ? "default" : name;
    for (std::set<std::string> seen; !name.empty() && seen.insert(name).second;
         name = profiles[name]["source_profile"]) {
      if (profiles[name].contains("credential_process")) {
        return true;
      }
    }
  }
  return false;
}

/// A workload identity may take its token from a program, or from the AWS credentials in the environment.
bool has_google_helper(const Caller& caller) {
  const std::string key = configuration_of(caller, "GOOGLE_APPLICATION_CREDENTIALS",
                                           "/.config/gcloud/application_default_credentials.json");
  return key.contains("\"executable\"") || key.contains("\"environment_id\"");
}

bool has_credential_helper(const Caller& caller, std::string_view scheme) {
  const bool was_found = caller.environment.contains(kHelperVariable);
  return (scheme == "s3" && (was_found || has_aws_helper(caller))) ||
         (scheme == "gs" && (was_found || has_google_helper(caller)));
}

}  // namespace

Environment variables_matching(const Environment& environment, std::span<const char* const> patterns) {
  Environment matching = environment;
  std::erase_if(matching, [&](const auto& entry) { return !matches_any(entry.first, patterns); });
  return matching;
}

Environment variables_to_share(const Environment& environment, std::string_view scheme) {
  Environment shared;
  const auto add_if = [&](bool applies, std::span<const char* const> patterns) {
    shared.merge(applies ? variables_matching(environment, patterns) : Environment());
  };
  const bool is_cloud = is_scheme_of_buckets(scheme);
  add_if(true, kTenantVariables);
  add_if(is_cloud || scheme == "hf" || scheme.starts_with("http"), kNetworkVariables);
  add_if(is_cloud, kSdkProgramVariables);
  add_if(is_cloud, kStorageVariables);
  add_if(scheme == "s3", kAwsVariables);
  add_if(scheme == "gs", kGoogleVariables);
  add_if(scheme == "az", kAzureVariables);
  add_if(scheme == "hf", kHubVariables);
  return shared;
}

Environment variables_to_store(const Caller& caller, std::string_view scheme) {
  Environment stored = variables_to_share(caller.environment, scheme);
  if (scheme == "hf") {
    // On another machine, the path could lead to someone else's token.
    stored.merge(variables_matching(caller.environment, std::array{kHubTokenFileVariable}));
  }
  if (stored != caller.environment && has_credential_helper(caller, scheme)) {
    std::ranges::copy_if(caller.environment, std::inserter(stored, stored.end()),
                         [](const auto& entry) { return !matches_any(entry.first, kNoHelperVariables); });
    stored[kHelperVariable] = "1";
  }
  return stored;
}

bool drop_unneeded_variables(Caller& caller, std::string_view scheme) {
  Environment stored = variables_to_store(caller, scheme);
  stored.swap(caller.environment);
  return stored != caller.environment;
}

}  // namespace feedline
