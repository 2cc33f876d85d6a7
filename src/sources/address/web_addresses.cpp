#include "sources/address/web_addresses.h"

#include <algorithm>
#include <array>

#include "sources/address/azure_account.h"

namespace feedline {
namespace {

using Words = std::vector<std::string_view>;

/// The path as it was typed. `SourceAddress::path` has a name even for an empty one.
std::string_view path_in(const SourceAddress& url) {
  return std::string_view(url.target).substr(0, url.target.find('?'));
}

std::string joined(const Words& parts, std::size_t first) {
  std::string path;
  for (std::size_t index = first; index < parts.size(); ++index) {
    path = join_path(path, percent_decode(parts[index]));
  }
  return path;
}

std::string parameter_of(const SourceAddress& url, std::string_view name) {
  const auto query = decode_form(std::string_view(url.target).substr(url.target.find('?') + 1));
  const auto found = std::ranges::find(query, name, &decltype(query)::value_type::first);
  return found == query.end() ? "" : found->second;
}

bool is_console(std::string_view host) {
  return host.ends_with("console.aws.amazon.com") || host == "console.cloud.google.com" ||
         host == "storage.cloud.google.com";
}

/// The bucket's name comes before a label s3, s3-REGION or s3express-ZONE, or else first in the path.
std::optional<Correction> amazon_bucket(std::string_view host, const std::string& path) {
  const Words labels = split(host, '.');
  const auto service = std::ranges::find_last_if(labels, [](std::string_view label) {
    return label == "s3" || label.starts_with("s3-") || label.starts_with("s3express-");
  });
  if (service.empty()) {
    return std::nullopt;
  }
  const std::string_view bucket = trim(host.substr(0, service.front().data() - host.data()), ".");
  return Correction{.address = "s3://" + join_path(bucket, path)};
}

std::optional<Correction> console_page(const SourceAddress& url, const Words& parts) {
  if (url.bucket == "storage.cloud.google.com") {
    return Correction{.address = "gs://" + joined(parts, 0)};
  }
  if (parts.size() > 2 && parts[0] == "s3") {
    return Correction{.address = "s3://" + join_path(parts[2], trim(parameter_of(url, "prefix"), "/"))};
  }
  if (parts.size() > 2 && parts[0] == "storage" && parts[1] == "browser") {
    const std::string path = joined(parts, parts[2] == "_details" ? 3 : 2);
    return Correction{.address = "gs://" + path.substr(0, path.find(";tab="))};
  }
  return std::nullopt;
}

/// Other services of AWS and Azure lie in the same domains.
std::optional<Correction> bucket_at(const SourceAddress& url, const std::string& path) {
  constexpr std::string_view kGoogle = "storage.googleapis.com";
  const std::string_view host = url.bucket;
  if (host.ends_with(".amazonaws.com") || host.ends_with(".amazonaws.com.cn")) {
    return amazon_bucket(host, path);
  }
  if (host.ends_with(kGoogle)) {
    return Correction{.address =
                          "gs://" + join_path(trim(host.substr(0, host.size() - kGoogle.size()), "."), path)};
  }
  if (is_azure_host(host) && as_blob_service(url.bucket).contains(".blob.")) {
    return Correction{.address = "az://" + path,
                      .setting = format_text("AZURE_STORAGE_ACCOUNT={}", host.substr(0, host.find('.')))};
  }
  if (host.ends_with(".r2.cloudflarestorage.com")) {
    return Correction{.address = "s3://" + path, .setting = format_text("AWS_ENDPOINT_URL=https://{}", host)};
  }
  return std::nullopt;
}

}  // namespace

std::string Correction::advice() const {
  return format_text("Write {}{}{}", printable(address), setting.empty() ? "" : ", and set ", setting);
}

std::optional<Correction> bucket_behind(const SourceAddress& url) {
  const Words parts = split(trim(path_in(url), "/"), '/');
  return is_console(url.bucket) ? console_page(url, parts) : bucket_at(url, joined(parts, 0));
}

bool may_be_file(const SourceAddress& url) {
  const std::optional<Correction> bucket = bucket_behind(url);
  if (!bucket) {
    return true;
  }
  // A static web site has pages at its folders.
  const bool has_key = std::ranges::count(bucket->address, '/') > 2 && !path_in(url).ends_with('/');
  return url.bucket.contains("s3-website") || (has_key && !is_console(url.bucket));
}

std::optional<std::string> repository_behind(const SourceAddress& url) {
  constexpr auto kHosts = std::to_array<std::string_view>({"huggingface.co", "www.huggingface.co", "hf.co"});
  const Words parts = split(trim(path_in(url), "/"), '/');
  if (!std::ranges::contains(kHosts, url.bucket) || parts.empty() || parts[0] == "api" ||
      std::ranges::contains(parts, "resolve")) {
    return std::nullopt;
  }
  // [TYPE/][OWNER/]NAME[/tree/REVISION[/PATH]], or with blob for a file.
  const std::size_t first = is_hub_type(parts[0]) ? 1 : 0;
  const auto is_view = [&](std::size_t index) {
    return index + 1 < parts.size() &&
           (parts[index] == "tree" || parts[index] == "blob" || parts[index] == "raw");
  };
  const std::size_t end =
      is_view(first + 2) || !is_view(first + 1) ? std::min(first + 2, parts.size()) : first + 1;
  std::string repository =
      "hf://" + joined({parts.begin(), parts.begin() + static_cast<std::ptrdiff_t>(end)}, 0);
  if (!is_view(end)) {
    return repository;
  }
  if (parts[0] == "buckets") {
    return join_path(repository, joined(parts, end + 1));
  }
  if (parts[end] == "raw") {
    return std::nullopt;
  }
  return join_path(parts[end + 1] == "main" ? repository : format_text("{}@{}", repository, parts[end + 1]),
                   joined(parts, end + 2));
}

std::optional<Correction> container_behind(std::string_view text) {
  constexpr auto kSchemes = std::to_array<std::string_view>({"abfs", "abfss", "az", "wasb", "wasbs"});
  text = trim(text);
  const std::size_t separator = text.find("://");
  const std::string host = azure_host_in(text);
  if (host.empty() || !std::ranges::contains(kSchemes, lower_case(text.substr(0, separator)))) {
    return std::nullopt;
  }
  const std::string_view rest = text.substr(separator + 3);
  return Correction{.address = format_text("az://{}{}", rest.substr(0, rest.find('@')),
                                           rest.substr(std::min(rest.find('/'), rest.size()))),
                    .setting = "AZURE_STORAGE_ACCOUNT=" + percent_encode(host.substr(0, host.find('.')))};
}

}  // namespace feedline
