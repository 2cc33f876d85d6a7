// feedline-aws BUCKET [REGION] prints the endpoint and the credentials that the AWS SDK finds.
#include <aws/core/Aws.h>
#include <aws/core/auth/AWSCredentialsProviderChain.h>
#include <aws/core/config/ConfigAndCredentialsCacheManager.h>
#include <aws/core/config/EndpointResolver.h>
#include <aws/identity-management/auth/STSProfileCredentialsProvider.h>
#include <aws/s3/S3ClientConfiguration.h>
#include <aws/s3/S3EndpointProvider.h>
#include <aws/sts/STSClient.h>
#include <aws/sts/model/AssumeRoleWithWebIdentityRequest.h>

#include <cstdio>

#include "base/result.h"
#include "base/units.h"
#include "net/http_client.h"
#include "net/url.h"
#include "os/process.h"
#include "sources/credentials/credentials.h"

namespace feedline {
namespace {

using Aws::Auth::AWSCredentials;
using Aws::STS::STSClient;

struct AwsSettings {
  Environment environment = current_environment();
  std::string profile_name = Aws::Auth::GetConfigProfileName();
  Aws::Config::Profile profile = Aws::Config::GetCachedConfigProfile(profile_name);

  /// A setting as the AWS command line finds it: in the environment, or else in the profile.
  [[nodiscard]] std::string setting(std::initializer_list<const char*> variables, const char* key) const {
    const std::string value = variable(environment, variables);
    return value.empty() ? profile.GetValue(key) : value;
  }

  [[nodiscard]] std::string endpoint(const char* service) const {
    return std::string(
        trim(Aws::Config::EndpointResolver::EndpointSource(service, profile_name), " \t\r\n/"));
  }
};

Aws::STS::STSClientConfiguration sts_configuration(const AwsSettings& settings,
                                                   const Credentials& credentials) {
  Aws::STS::STSClientConfiguration configuration({.shouldDisableIMDS = true});
  configuration.region = credentials.region;
  configuration.endpointOverride = settings.endpoint("sts");
  configuration.caFile = credentials.ca_file.empty() ? host_ca_file() : credentials.ca_file;
  return configuration;
}

/// The default chain's own provider ignores the endpoint that is set for STS, and hides why it failed.
Result<AWSCredentials> present_web_identity(const AwsSettings& settings, const Credentials& credentials,
                                            const std::string& token_file) {
  const std::string role = settings.setting({"AWS_ROLE_ARN"}, "role_arn");
  const std::string session = settings.setting({"AWS_ROLE_SESSION_NAME"}, "role_session_name");
  Aws::STS::Model::AssumeRoleWithWebIdentityRequest request;
  request.SetRoleArn(role);
  request.SetRoleSessionName(session.empty() ? "feedline" : session);
  request.SetWebIdentityToken(std::string(trim(FL_TRY(read_file(token_file, kMiB)))));
  const STSClient client(AWSCredentials(), nullptr, sts_configuration(settings, credentials));
  const auto result = client.AssumeRoleWithWebIdentity(request);
  if (!result.IsSuccess()) {
    return fail(ErrorKind::failed, "cannot assume the role {} with the token in {}: {}", role, token_file,
                printable(result.GetError().GetMessage()));
  }
  const auto& keys = result.GetResult().GetCredentials();
  return AWSCredentials(keys.GetAccessKeyId(), keys.GetSecretAccessKey(), keys.GetSessionToken(),
                        keys.GetExpiration());
}

/// The SDK's default chain doesn't support a profile that assumes a role, so this handles such a profile.
AWSCredentials assume_role(const AwsSettings& settings, const Credentials& credentials) {
  const Aws::STS::STSClientConfiguration configuration = sts_configuration(settings, credentials);
  std::vector<std::unique_ptr<STSClient>> clients;
  Aws::Auth::STSProfileCredentialsProvider provider(
      settings.profile_name, std::chrono::hours(1), [&](const AWSCredentials& keys) {
        return clients.emplace_back(std::make_unique<STSClient>(keys, nullptr, configuration)).get();
      });
  return provider.GetAWSCredentials();
}

Result<> find_credentials(const AwsSettings& settings, Credentials& credentials) {
  const std::string unsigned_requests = lower_case(variable(settings.environment, {"AWS_NO_SIGN_REQUEST"}));
  if (unsigned_requests == "true" || unsigned_requests == "yes" || unsigned_requests == "1") {
    return {};
  }
  const bool from_environment = !variable(settings.environment, {"AWS_ACCESS_KEY_ID"}).empty();
  if (!from_environment && settings.profile_name != "default" &&
      !Aws::Config::HasCachedConfigProfile(settings.profile_name) &&
      !Aws::Config::HasCachedCredentialsProfile(settings.profile_name)) {
    return fail(ErrorKind::failed, "there is no AWS profile {}. Check AWS_PROFILE",
                printable(settings.profile_name));
  }
  const bool assumes_role = !from_environment && !settings.profile.GetSourceProfile().empty();
  const std::string token_file = settings.setting({"AWS_WEB_IDENTITY_TOKEN_FILE"}, "web_identity_token_file");
  AWSCredentials keys;
  if (assumes_role) {
    keys = assume_role(settings, credentials);
  } else if (!from_environment && !token_file.empty()) {
    keys = FL_TRY(present_web_identity(settings, credentials, token_file));
  } else if (from_environment && !variable(settings.environment, {"AWS_SECRET_ACCESS_KEY"}).empty()) {
    // The default chain gives the same result, but first each of its other providers parses all certificates.
    keys = Aws::Auth::EnvironmentAWSCredentialsProvider().GetAWSCredentials();
  } else {
    keys = Aws::Auth::DefaultAWSCredentialsProviderChain().GetAWSCredentials();
  }
  if (assumes_role && keys.IsEmpty()) {
    return fail(ErrorKind::failed,
                "cannot assume the role {} of the AWS profile {}. Check its source_profile",
                settings.profile.GetRoleArn(), printable(settings.profile_name));
  }
  credentials.access_key = trim(keys.GetAWSAccessKeyId());
  credentials.secret_key = trim(keys.GetAWSSecretKey());
  credentials.session_token = trim(keys.GetSessionToken());
  credentials.stable_identity =
      from_environment || credentials.session_token.empty() ? "" : identity_from_settings("AWS_");
  credentials.expiry = keys.GetExpiration().UnderlyingTimestamp();
  return {};
}

Result<> find_endpoint(const AwsSettings& settings, const std::string& bucket, Credentials& credentials) {
  if (std::string endpoint = settings.endpoint("s3"); !endpoint.empty()) {
    endpoint = FL_TRY(clean_endpoint(endpoint, "AWS_ENDPOINT_URL"));
    const bool in_host = settings.setting({"AWS_S3_ADDRESSING_STYLE"}, "addressing_style") == "virtual";
    credentials.origin = endpoint + '/' + bucket;
    credentials.url = in_host ? endpoint.insert(endpoint.find("://") + 3, bucket + '.') : credentials.origin;
    return {};
  }
  Aws::S3::S3ClientConfiguration configuration({.shouldDisableIMDS = true});
  configuration.region = credentials.region;
  Aws::S3::Endpoint::S3EndpointProvider provider;
  provider.InitBuiltInParameters(configuration);
  const auto resolved = provider.ResolveEndpoint({{"Bucket", bucket}});
  if (!resolved.IsSuccess()) {
    return fail(ErrorKind::failed, "{}. Check AWS_REGION", resolved.GetError().GetMessage());
  }
  credentials.url = trim(resolved.GetResult().GetURL(), "/");
  credentials.origin = format_text("{}://{}", credentials.region.starts_with("cn-") ? "s3-cn" : "s3", bucket);
  return {};
}

Result<Credentials> resolve(const std::string& bucket, const std::string& region) {
  const AwsSettings settings;
  Credentials credentials;
  credentials.region = lower_case(settings.setting({"AWS_REGION", "AWS_DEFAULT_REGION"}, "region"));
  if (credentials.region.empty()) {
    credentials.region = "us-east-1";  // The bucket names its own region in its first response.
  }
  credentials.ca_file = settings.setting({"AWS_CA_BUNDLE", "SSL_CERT_FILE"}, "ca_bundle");
  FL_TRY(find_credentials(settings, credentials));
  if (!region.empty()) {
    credentials.region = region;
  }
  FL_TRY(find_endpoint(settings, bucket, credentials));
  return credentials;
}

}  // namespace
}  // namespace feedline

int main(int argc, char** argv) {
  if (argc < 2) {
    fmt::println(stderr, "feedline-aws is run by Feedline's worker");
    return 2;
  }
  Aws::InitAPI({});
  feedline::print_and_exit(feedline::resolve(argv[1], argc > 2 ? argv[2] : ""));
}
