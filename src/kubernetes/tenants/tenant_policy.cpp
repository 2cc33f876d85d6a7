#include "kubernetes/tenants/tenant_policy.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/units.h"
#include "control/settings.h"
#include "kubernetes/api_objects.h"
#include "net/tenant.h"
#include "sources/address/rotated_variables.h"

namespace feedline::kubernetes {
namespace {

/// A tenant gets the node's values of these, unless its Secret has its own.
constexpr std::array kEndpointVariables = std::to_array<std::string_view>(
    {"AWS_ENDPOINT_URL", "AWS_REGION", "AWS_DEFAULT_REGION", "AWS_S3_ADDRESSING_STYLE",
     "AZURE_STORAGE_ACCOUNT", "AZURE_STORAGE_SERVICE_ENDPOINT", "STORAGE_EMULATOR_HOST", "HF_ENDPOINT"});

/// A tenant gets the node's values of these, and its Secret may not set them.
constexpr std::array kNodeOnlyVariables =
    std::to_array<std::string_view>({"HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "SSL_CERT_FILE",
                                     "AWS_CA_BUNDLE", "AWS_ENDPOINT_URL_STS", "AZURE_AUTHORITY_HOST"});

/// These come from the Secret alone.
constexpr std::array kSecretOnlyVariables =
    std::to_array<std::string_view>({"AWS_ACCESS_KEY_ID",
                                     "AWS_SECRET_ACCESS_KEY",
                                     "AWS_SESSION_TOKEN",
                                     "AWS_REQUEST_PAYER",
                                     "AZURE_STORAGE_KEY",
                                     "AZURE_STORAGE_SAS_TOKEN",
                                     "AZURE_STORAGE_CONNECTION_STRING",
                                     "AZURE_CLIENT_ID",
                                     "AZURE_TENANT_ID",
                                     "AZURE_CLIENT_SECRET",
                                     "CLOUDSDK_AUTH_ACCESS_TOKEN",
                                     "GOOGLE_CLOUD_QUOTA_PROJECT",
                                     "HF_TOKEN",
                                     "FEEDLINE_CATALOG_TOKEN",
                                     "FEEDLINE_CATALOG_CREDENTIAL",
                                     "FEEDLINE_CATALOG_OAUTH_URL",
                                     "FEEDLINE_CATALOG_SCOPE",
                                     "FEEDLINE_CATALOG_PREFIX",
                                     "FEEDLINE_CATALOG_HEADERS",
                                     "FEEDLINE_CATALOG_SIGNING_NAME",
                                     "FEEDLINE_CATALOG_SIGNING_REGION"});

/// A Secret's key whose value is the content of a Google key file.
constexpr std::string_view kGoogleKey = "GOOGLE_CREDENTIALS";

std::vector<std::string_view> list_in(const Environment& environment, const char* name) {
  const auto found = environment.find(name);
  std::vector<std::string_view> items =
      found == environment.end() ? std::vector<std::string_view>() : split(found->second, ',');
  std::erase(items, "");
  return items;
}

/// Accepts only the keys of service accounts and users. The other types name a file, a program or a server
/// from which to take a token.
Result<std::string> sanitize_google_key(std::string_view text) {
  Json key = parse_json(text);
  if (const std::string type = text_of(key, "type"); type != "service_account" && type != "authorized_user") {
    return fail(ErrorKind::usage, "the Secret's {} is not the JSON key of a service account or a user",
                kGoogleKey);
  }
  // The SDK builds its servers' names from this field, and the egress guard doesn't see the SDK's own
  // requests.
  if (key.contains("universe_domain") && text_of(key, "universe_domain") != "googleapis.com") {
    return fail(ErrorKind::usage, "the Secret's {} has a universe_domain other than googleapis.com",
                kGoogleKey);
  }
  key.erase("token_uri");
  return key.dump();
}

Json google_external_account(const WorkloadIdentity& identity, const std::string& token_file) {
  Json account{{"type", "external_account"},
               {"audience", identity.gcp_audience},
               {"subject_token_type", "urn:ietf:params:oauth:token-type:jwt"},
               {"token_url", "https://sts.googleapis.com/v1/token"},
               {"credential_source", {{"file", token_file}}}};
  if (!identity.gcp_account.empty()) {
    account["service_account_impersonation_url"] = format_text(
        "https://iamcredentials.googleapis.com/v1/projects/-/serviceAccounts/{}:generateAccessToken",
        percent_encode(identity.gcp_account, "@"));
  }
  return account;
}

}  // namespace

TenantPolicy::TenantPolicy(Environment environment, std::string folder)
    : environment_(std::move(environment)), folder_(std::move(folder)) {}

Result<Caller> TenantPolicy::caller_for(const Tenant& tenant) const {
  const bool is_federated = tenant.identity != WorkloadIdentity();
  if (is_federated && !tenant.secret.empty()) {
    return fail(ErrorKind::usage,
                "the volume has both a Secret and an identity for its service account. Give one");
  }
  Environment out;
  if (!is_federated && tenant.secret.empty() && is_trusted(tenant.name_space)) {
    out = environment_;
  } else {
    out = {{"HOME", "/nonexistent"},
           {"AWS_EC2_METADATA_DISABLED", "true"},
           {"NO_GCE_CHECK", "true"},
           {"AZURE_STORAGE_ANON", "true"}};
    std::ranges::copy_if(environment_, std::inserter(out, out.end()), [](const auto& entry) {
      return std::ranges::contains(kEndpointVariables, entry.first) ||
             std::ranges::contains(kNodeOnlyVariables, entry.first);
    });
    FL_TRY(is_federated ? add_workload_identity(tenant, out) : add_secret(tenant, out));
  }
  out[kTenantVariable] = std::string(kNamespaceTenant) + tenant.name_space;
  return Caller{.environment = std::move(out)};
}

Result<Caller> TenantPolicy::caller_for_class(const csi::StringMap& secret) const {
  return secret.empty() ? Caller{.environment = environment_} : caller_for({.secret = secret});
}

Result<> TenantPolicy::check(const std::string& name_space, const SourceAddress& source,
                             const std::optional<SourceAddress>& store) const {
  const SourceAddress& address = store ? *store : source;
  if (address.scheme == "file" &&
      std::ranges::none_of(list_in(environment_, "FEEDLINE_HOST_PATHS"), [&](std::string_view folder) {
        return is_within(address.path, trim(folder, "/"));
      })) {
    return fail(
        ErrorKind::denied,
        "file:// names the node's own files. An administrator can allow a folder with the chart's hostPaths");
  }
  if (address.is_volume() && !is_trusted(name_space)) {
    return fail(ErrorKind::denied, "{} needs the attribute `store`, which says where it is", address.text());
  }
  if (address.is_in_tree() && !is_trusted(name_space)) {
    return fail(ErrorKind::denied,
                "named sources have the node's credentials. An administrator can allow that with the chart's "
                "trustedNamespaces");
  }
  return {};
}

bool TenantPolicy::is_trusted(const std::string& name_space) const {
  const std::vector<std::string_view> trusted = list_in(environment_, "FEEDLINE_TRUSTED_NAMESPACES");
  return std::ranges::contains(trusted, name_space) || std::ranges::contains(trusted, "*");
}

Result<> TenantPolicy::add_secret(const Tenant& tenant, Environment& out) const {
  for (const auto& [key, value] : tenant.secret) {
    const std::string name = as_variable_name(key);
    if (name == kGoogleKey) {
      const std::string plain = FL_TRY(sanitize_google_key(value));
      out["GOOGLE_APPLICATION_CREDENTIALS"] = FL_TRY(write_file(tenant, plain, plain));
    } else if (std::ranges::contains(kEndpointVariables, name) ||
               std::ranges::contains(kSecretOnlyVariables, name)) {
      out[name] = trim(value);
    } else {
      return fail(ErrorKind::usage,
                  "the Secret's key {} is none that a volume may set, such as AWS_ACCESS_KEY_ID or HF_TOKEN",
                  printable(key));
    }
  }
  if (out.contains("AZURE_CLIENT_SECRET")) {
    out.erase("AZURE_STORAGE_ANON");
    out["AZURE_TOKEN_CREDENTIALS"] = "EnvironmentCredential";
  }
  return tenant.secret.empty() || tenant.volume_folder.empty() ? Result<>() : add_rotated_file(tenant, out);
}

/// A mount must stay at its server, whose name its cached bytes bear. So a Secret that names another server
/// gets another file.
Result<> TenantPolicy::add_rotated_file(const Tenant& tenant, Environment& out) const {
  std::string purpose = "rotated " + tenant.volume_folder;
  for (const std::string_view name : kEndpointVariables) {
    purpose += '\n' + variable(out, {std::string(name).c_str()});
  }
  const std::string connection = variable(out, {"AZURE_STORAGE_CONNECTION_STRING"});
  for (const std::string_view part : split(connection, ';')) {
    const std::string name = lower_case(trim(part.substr(0, part.find('='))));
    purpose += name == "accountkey" || name == "sharedaccesssignature" ? "" : format_text("\n{}", part);
  }
  Json latest;
  const auto add = [&](std::string_view name) {
    const auto found = out.find(std::string(name));
    latest[name] = found != out.end() ? Json(found->second) : Json();
  };
  std::ranges::for_each(kSecretOnlyVariables, add);
  std::ranges::for_each(
      std::array{"GOOGLE_APPLICATION_CREDENTIALS", "AZURE_STORAGE_ANON", "AZURE_TOKEN_CREDENTIALS"}, add);
  out[kRotatedFileVariable] =
      FL_TRY(write_file(tenant, purpose, latest.dump(-1, ' ', false, Json::error_handler_t::replace)));
  return {};
}

Result<> TenantPolicy::add_workload_identity(const Tenant& tenant, Environment& out) const {
  const WorkloadIdentity& identity = tenant.identity;
  if (!identity.aws_role.empty()) {
    out["AWS_ROLE_ARN"] = identity.aws_role;
    out["AWS_WEB_IDENTITY_TOKEN_FILE"] = FL_TRY(token_file(tenant, "sts.amazonaws.com"));
  } else if (!identity.azure_client.empty() && !identity.azure_tenant.empty()) {
    out.erase("AZURE_STORAGE_ANON");
    out["AZURE_TOKEN_CREDENTIALS"] = "WorkloadIdentityCredential";
    out["AZURE_CLIENT_ID"] = identity.azure_client;
    out["AZURE_TENANT_ID"] = identity.azure_tenant;
    out["AZURE_FEDERATED_TOKEN_FILE"] = FL_TRY(token_file(tenant, "api://AzureADTokenExchange"));
  } else if (!identity.gcp_audience.empty()) {
    const std::string file =
        FL_TRY(token_file(tenant, variable(environment_, {"FEEDLINE_GCP_TOKEN_AUDIENCE"})));
    const std::string account = google_external_account(identity, file).dump();
    out["GOOGLE_APPLICATION_CREDENTIALS"] = FL_TRY(write_file(tenant, account, account));
  } else {
    return fail(ErrorKind::usage,
                "azureClientId and azureTenantId go together, and gcpServiceAccount needs gcpAudience");
  }
  return {};
}

/// A service account's Pods share the file, so that a later Pod renews the token for an earlier Pod's unsent
/// writes.
Result<std::string> TenantPolicy::token_file(const Tenant& tenant, const std::string& audience) const {
  const std::string token = text_at(parse_json(tenant.tokens), audience.c_str(), "token");
  if (token.empty()) {
    return fail(ErrorKind::usage,
                "the kubelet sent no token for that cloud. An administrator can turn it on in the chart's "
                "workloadIdentity");
  }
  return write_file(tenant, tenant.service_account + '\n' + audience, token);
}

Result<std::string> TenantPolicy::write_file(const Tenant& tenant, const std::string& purpose,
                                             const std::string& bytes) const {
  std::string path = format_text("{}/{}", folder_, principal_of(tenant.name_space + '\n' + purpose));
  const MutexLock lock(write_mutex_);
  // The file's modification time says when it was last needed.
  if (read_file(path, kMiB).value_or("") != bytes || ::utimensat(AT_FDCWD, path.c_str(), nullptr, 0) != 0) {
    FL_TRY(make_private_folder(folder_));
    FL_TRY(replace_file(path, bytes));
  }
  return path;
}

}  // namespace feedline::kubernetes
