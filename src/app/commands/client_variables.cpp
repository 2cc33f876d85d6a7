#include "app/commands/client_variables.h"

namespace feedline {
namespace {

/// The endpoint accepts any region. With an older region, boto3 would presign URLs with Signature Version 2.
constexpr const char* kRegion = "us-east-2";

}  // namespace

Environment client_variables(const EndpointInfo& endpoint) {
  const bool has_tls = endpoint.url.starts_with("https");
  std::string server = endpoint.url.substr(endpoint.url.find("//") + 2);
  // DuckDB puts the bucket in front of the host, which only a name allows.
  if (server.starts_with("127.0.0.1:")) {
    server.replace(0, server.find(':'), "localhost");
  }
  Environment variables{{"AWS_ACCESS_KEY_ID", endpoint.access_key},
                        {"AWS_SECRET_ACCESS_KEY", endpoint.secret_key},
                        {"AWS_REGION", kRegion},
                        {"AWS_DEFAULT_REGION", kRegion},
                        {"AWS_ENDPOINT_URL", endpoint.url},
                        {"AWS_ENDPOINT_URL_S3", endpoint.url},
                        {"AWS_ALLOW_HTTP", has_tls ? "false" : "true"},
                        {"S3_ENDPOINT_URL", endpoint.url},
                        {"DUCKDB_S3_ENDPOINT", server},
                        {"DUCKDB_S3_USE_SSL", has_tls ? "true" : "false"},
                        {"FEEDLINE_CLIENT_TOKEN", endpoint.token},
                        {"FEEDLINE_FLIGHT_URL", endpoint.flight_url}};
  if (!endpoint.ca_file.empty()) {
    variables["AWS_CA_BUNDLE"] = endpoint.ca_file;
    variables["FEEDLINE_TLS_CA"] = endpoint.ca_file;
  }
  return variables;
}

std::string as_exports(const Environment& variables) {
  std::string lines;
  for (const auto& [name, value] : variables) {
    lines += format_text("export {}='", name);
    for (const char character : value) {
      lines += character == '\'' ? R"('\'')" : std::string(1, character);
    }
    lines += "'\n";
  }
  return lines;
}

}  // namespace feedline
