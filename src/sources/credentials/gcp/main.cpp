// feedline-gcp BUCKET prints the endpoint and the token that Google's SDK finds.
#include <google/cloud/common_options.h>
#include <google/cloud/credentials.h>
#include <google/cloud/oauth2/access_token_generator.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "base/units.h"
#include "net/url.h"
#include "sources/credentials/credentials.h"
#include "sources/rest/rest.h"

namespace feedline {
namespace {

constexpr std::string_view kPublicUniverse = "googleapis.com";

/// The key file, or that of `gcloud auth application-default login`. Empty if there is neither. The login is
/// for Google, so it doesn't count with an emulator.
std::string credentials_file(const Environment& environment, bool has_emulator) {
  const std::string named = variable(environment, {"GOOGLE_APPLICATION_CREDENTIALS"});
  const std::string login =
      variable(environment, {"HOME"}) + "/.config/gcloud/application_default_credentials.json";
  return named.empty() && !has_emulator && ::access(login.c_str(), F_OK) == 0 ? login : named;
}

/// A sovereign cloud has a domain of its own, and its credentials are not for Google's public one.
void use_universe(const std::string& domain, const std::string& bucket, Credentials& credentials) {
  if (!domain.empty() && domain != kPublicUniverse) {
    credentials.url = "https://storage." + domain;
    credentials.origin = format_text("gs+{}/{}", credentials.url, bucket);
  }
}

std::string universe_of(std::string_view key) {
  const nlohmann::json fields = nlohmann::json::parse(key, nullptr, false);
  const auto domain = fields.find("universe_domain");
  return domain != fields.end() && domain->is_string() ? domain->get<std::string>() : "";
}

Result<Credentials> resolve(const std::string& bucket) {
  const Environment environment = current_environment();
  std::string emulator = variable(environment, {"STORAGE_EMULATOR_HOST", "CLOUD_STORAGE_EMULATOR_ENDPOINT"});
  Credentials credentials{.url = "https://storage.googleapis.com",
                          .origin = "gs://" + bucket,
                          .ca_file = ca_file_in(environment)};
  if (!emulator.empty()) {
    credentials.url = FL_TRY(clean_endpoint(emulator.insert(0, emulator.contains("://") ? "" : "http://"),
                                            "STORAGE_EMULATOR_HOST"));
    credentials.origin = format_text("gs+{}/{}", credentials.url, bucket);
  } else {
    use_universe(variable(environment, {"GOOGLE_CLOUD_UNIVERSE_DOMAIN"}), bucket, credentials);
  }
  if (const std::string given = variable(environment, {"CLOUDSDK_AUTH_ACCESS_TOKEN"}); !given.empty()) {
    credentials.session_token = credentials.stable_identity = given;
    return credentials;
  }
  const std::string file = credentials_file(environment, !emulator.empty());
  const bool has_metadata_server =
      emulator.empty() && lower_case(variable(environment, {"NO_GCE_CHECK"})) != "true";
  if (file.empty() && !has_metadata_server) {
    return credentials;
  }
  const std::string identity =
      file.empty()
          ? identity_from_settings("GOOGLE_")
          : FL_TRY(read_file(file, kMiB).transform_error(with_context("GOOGLE_APPLICATION_CREDENTIALS")));
  if (emulator.empty()) {
    use_universe(universe_of(identity), bucket, credentials);
  }

  google::cloud::Options options;
  options.set<google::cloud::CARootsFilePathOption>(credentials.ca_file.empty() ? host_ca_file()
                                                                                : credentials.ca_file);
  const auto token =
      google::cloud::oauth2::MakeAccessTokenGenerator(*google::cloud::MakeGoogleDefaultCredentials(options))
          ->GetToken();
  if (token) {
    credentials.session_token = token->token;
    credentials.expiry = token->expiration;
    credentials.stable_identity = identity;
  } else if (!file.empty()) {
    return fail(ErrorKind::failed, "the credentials in {} give no token: {}", file,
                quoted_message(token.status().message()));
  }
  return credentials;
}

}  // namespace
}  // namespace feedline

int main(int count, char** arguments) {
  feedline::print_and_exit(feedline::resolve(count > 1 ? arguments[1] : ""));
}
