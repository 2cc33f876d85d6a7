// feedline-azure CONTAINER prints the endpoint and the credentials that Azure's variables and SDK give.
#include <azure/core/http/curl_transport.hpp>
#include <azure/identity/default_azure_credential.hpp>
#include <azure/storage/common/storage_credential.hpp>

#include "net/url.h"
#include "sources/credentials/credentials.h"
#include "sources/rest/rest.h"

namespace feedline {
namespace {

Result<Credentials> from_connection_string(const std::string& text) try {
  auto parts = Azure::Storage::_internal::ParseConnectionString(text);
  const std::string url = parts.BlobServiceUrl.GetAbsoluteUrl();
  const std::size_t query = std::min(url.find('?'), url.size());
  return Credentials{.url = FL_TRY(clean_endpoint(url.substr(0, query), "AZURE_STORAGE_CONNECTION_STRING")),
                     .access_key = parts.AccountKey.empty() ? "" : parts.AccountName,
                     .secret_key = parts.AccountKey,
                     .signed_query = std::string(trim(url.substr(query), "?"))};
} catch (const std::exception&) {
  return fail(ErrorKind::failed,
              "AZURE_STORAGE_CONNECTION_STRING is malformed. Copy it from the portal again");
}

/// Where no identity is set up, the container may still be public.
Result<> add_token(const Environment& environment, Credentials& credentials) try {
  Azure::Core::Http::CurlTransportOptions transport;
  transport.CAInfo = ca_file_in(environment).empty() ? host_ca_file() : ca_file_in(environment);
  Azure::Core::Credentials::TokenCredentialOptions options;
  options.Transport.Transport = std::make_shared<Azure::Core::Http::CurlTransport>(transport);
  const auto token = Azure::Identity::DefaultAzureCredential(options).GetToken(
      {.Scopes = {"https://storage.azure.com/.default"}}, {});
  credentials.session_token = token.Token;
  credentials.expiry = static_cast<WallTime>(token.ExpiresOn);
  credentials.stable_identity = identity_from_settings("AZURE_");
  return {};
} catch (const std::exception& error) {
  if (variable(environment, {"AZURE_CLIENT_ID", "AZURE_TOKEN_CREDENTIALS"}).empty()) {
    return {};
  }
  return fail(ErrorKind::failed, "Azure gives no token: {}", quoted_message(error.what()));
}

/// A token is for the cloud of its login service. In another cloud, the account's name may be a stranger's.
std::string_view storage_domain_for(const Environment& environment) {
  const std::string login = lower_case(variable(environment, {"AZURE_AUTHORITY_HOST"}));
  if (login.contains("login.microsoftonline.us")) {
    return "core.usgovcloudapi.net";
  }
  const bool is_china = login.contains("login.chinacloudapi.cn") || login.contains("microsoftonline.cn");
  return is_china ? "core.chinacloudapi.cn" : "core.windows.net";
}

Result<Credentials> from_variables(const Environment& environment) {
  const std::string account =
      lower_case(variable(environment, {"AZURE_STORAGE_ACCOUNT", "AZURE_STORAGE_ACCOUNT_NAME"}));
  const std::string endpoint = variable(environment, {"AZURE_STORAGE_SERVICE_ENDPOINT"});
  Credentials credentials{.secret_key =
                              variable(environment, {"AZURE_STORAGE_KEY", "AZURE_STORAGE_ACCOUNT_KEY"})};
  const bool needs_account = endpoint.empty() || !credentials.secret_key.empty();
  if (needs_account &&
      (account.empty() || !std::ranges::all_of(account, [](unsigned char c) { return std::isalnum(c); }))) {
    return fail(ErrorKind::failed,
                "no storage account is named. Set AZURE_STORAGE_ACCOUNT or AZURE_STORAGE_CONNECTION_STRING");
  }
  credentials.url = endpoint.empty() ? format_text("https://{}.blob.core.windows.net", account)
                                     : FL_TRY(clean_endpoint(endpoint, "AZURE_STORAGE_SERVICE_ENDPOINT"));
  if (credentials.secret_key.empty()) {
    credentials.signed_query = trim(variable(environment, {"AZURE_STORAGE_SAS_TOKEN"}), "?");
  } else {
    credentials.access_key = account;
  }
  if (credentials.is_anonymous() && lower_case(variable(environment, {"AZURE_STORAGE_ANON"})) != "true") {
    FL_TRY(add_token(environment, credentials));
  }
  if (endpoint.empty() && !credentials.session_token.empty()) {
    credentials.url = format_text("https://{}.blob.{}", account, storage_domain_for(environment));
  }
  return credentials;
}

Result<Credentials> resolve(const std::string& container) {
  const Environment environment = current_environment();
  const std::string connection = variable(environment, {"AZURE_STORAGE_CONNECTION_STRING"});
  Credentials credentials =
      FL_TRY(connection.empty() ? from_variables(environment) : from_connection_string(connection));
  credentials.url += '/' + container;
  credentials.origin = "az+" + credentials.url;
  credentials.ca_file = ca_file_in(environment);
  return credentials;
}

}  // namespace
}  // namespace feedline

int main(int count, char** arguments) {
  feedline::print_and_exit(feedline::resolve(count > 1 ? arguments[1] : ""));
}
