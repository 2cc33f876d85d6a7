#include "sources/address/source_address.h"

#include <array>
#include <filesystem>

#include "sources/address/web_addresses.h"

namespace feedline {
namespace {

constexpr std::string_view kSeparator = "://";

constexpr std::string_view kForms =
    "s3://BUCKET/PREFIX, gs://BUCKET/PREFIX, az://CONTAINER/PREFIX, hf://OWNER/NAME, an https:// URL, "
    "file:///PATH, volume://NAME or feedline://NAME";
constexpr std::string_view kBucketLetters = "abcdefghijklmnopqrstuvwxyz0123456789.-_";
constexpr std::size_t kMaxNameBytes = 63;
constexpr std::size_t kMaxUrlBytes = 16'384;

bool is_plain_name(std::string_view name) {
  return !name.empty() && !name.starts_with('.') &&
         lower_case(name).find_first_not_of(kBucketLetters) == std::string::npos;
}

/// Takes what precedes the next slash.
std::string_view take_part(std::string_view& rest) {
  const std::string_view part = rest.substr(0, rest.find('/'));
  rest.remove_prefix(std::min(part.size() + 1, rest.size()));
  return part;
}

/// What Hadoop, fsspec and others call the schemes of buckets.
std::string own_scheme(const std::string& scheme) {
  constexpr auto kAliases = std::to_array<std::pair<std::string_view, const char*>>({{"s3a", "s3"},
                                                                                     {"s3n", "s3"},
                                                                                     {"gcs", "gs"},
                                                                                     {"abfs", "az"},
                                                                                     {"abfss", "az"},
                                                                                     {"wasb", "az"},
                                                                                     {"wasbs", "az"}});
  const auto* alias = std::ranges::find(kAliases, scheme, &decltype(kAliases)::value_type::first);
  return alias == kAliases.end() ? scheme : alias->second;
}

/// Takes arn:PARTITION:s3:REGION:ACCOUNT:accesspoint/NAME, or the same with a colon before the name.
Result<std::string> take_access_point(std::string_view& rest) {
  std::string arn = lower_case(take_part(rest));
  if (arn.ends_with(":accesspoint")) {
    arn += ':' + lower_case(take_part(rest));
  }
  const std::vector<std::string_view> fields = split(arn, ':');
  if (fields.size() == 6 && fields[2] == "s3" && fields[3].empty() && fields[4].empty() &&
      is_plain_name(fields[5])) {
    return std::string(fields[5]);  // The ARN of a bucket.
  }
  if (fields.size() == 7 && fields[3].empty()) {
    return fail(ErrorKind::usage, "a multi-region access point is not supported. Name one of its buckets");
  }
  if (fields.size() != 7 || fields[2] != "s3" || fields[5] != "accesspoint" ||
      !std::ranges::all_of(fields, is_plain_name)) {
    return fail(
        ErrorKind::usage,
        "{} names no access point. Write s3://arn:aws:s3:REGION:ACCOUNT:accesspoint/NAME, or its alias",
        printable(arn));
  }
  return arn;
}

/// A store with S3's API may tell letter cases apart, and Ceph has buckets named TENANT:BUCKET.
Result<SourceAddress> parse_bucket(const std::string& scheme, std::string_view text, std::string_view rest) {
  const bool is_arn = scheme == "s3" && lower_case(rest).starts_with(kArnPrefix);
  std::string bucket = is_arn ? FL_TRY(take_access_point(rest)) : std::string(take_part(rest));
  bucket = scheme == "s3" && !is_directory_bucket(lower_case(bucket)) ? bucket : lower_case(bucket);
  const std::vector<std::string_view> names = split(bucket, ':');
  // A host and a port look like a tenant and a bucket.
  const bool has_tenant = scheme == "s3" && names.size() == 2 && !parse_number<unsigned>(names[1]) &&
                          std::ranges::all_of(names, is_plain_name);
  if (!is_arn && !has_tenant && !is_plain_name(bucket)) {
    return fail(ErrorKind::usage, "{0} has no valid bucket name. Write {1}://BUCKET or {1}://BUCKET/PREFIX",
                printable(text), scheme);
  }
  if (trim(rest, "/").size() > kMaxKeyBytes) {
    return fail(ErrorKind::usage, "the prefix in {}://{} is longer than the limit of {} bytes", scheme,
                bucket, kMaxKeyBytes);
  }
  return SourceAddress{.scheme = scheme, .bucket = bucket, .path = std::string(trim(rest, "/"))};
}

/// Removes empty parts and dots, and refuses a path that leads upward.
Result<std::string> clean_path(std::string_view path) {
  std::string clean;
  for (const std::string_view part : split(path, '/')) {
    if (part == "..") {
      return fail(ErrorKind::usage, "{} has a part \"..\". Write the path without it", printable(path));
    }
    clean = join_path(clean, part == "." ? "" : part);
  }
  return clean;
}

Result<SourceAddress> parse_tree(std::string_view rest) {
  rest = trim(rest, "/");
  const std::string name = rest.empty() ? "" : FL_TRY(parse_source_name(take_part(rest)));
  return SourceAddress{.scheme = std::string(kTreeScheme), .bucket = name, .path = FL_TRY(clean_path(rest))};
}

/// As the Hub's own clients read it: [TYPE/]OWNER/NAME[@REVISION][/PATH]
Result<SourceAddress> parse_hub(std::string_view text, std::string_view rest) {
  if (trim(rest, "/").empty()) {
    return SourceAddress{.scheme = "hf"};
  }
  const std::string type = lower_case(rest.substr(0, rest.find('/')));
  const bool has_type = is_hub_type(type) || type == "models";
  rest.remove_prefix(has_type ? std::min(type.size() + 1, rest.size()) : 0);
  std::string repository = has_type && type != "models" ? type : "";
  std::string_view part = take_part(rest);
  bool is_valid = true;
  if (!part.contains('@') && !rest.empty()) {
    is_valid = is_plain_name(part);
    repository = join_path(repository, std::exchange(part, take_part(rest)));
  }
  const std::string_view name = part.substr(0, part.find('@'));
  std::string revision = percent_decode(part.substr(std::min(name.size() + 1, part.size())));
  if (revision == "refs" && (rest.starts_with("pr/") || rest.starts_with("convert/"))) {
    revision = join_path(revision, take_part(rest));
    revision = join_path(revision, take_part(rest));
  }
  if (type == "buckets" && (repository == type || part.contains('@'))) {
    return fail(ErrorKind::usage, "{} names no bucket. Write hf://buckets/OWNER/NAME, with no revision",
                printable(text));
  }
  if (!is_valid || !is_plain_name(name) || part.ends_with('@') || revision.starts_with('.')) {
    return fail(ErrorKind::usage,
                "{} names no repository. Write hf://OWNER/NAME[@REVISION] or hf://datasets/OWNER/NAME",
                printable(text));
  }
  return SourceAddress{
      .scheme = "hf",
      .bucket = join_path(repository, name) + (revision.empty() ? "" : '@' + percent_encode(revision)),
      .path = FL_TRY(clean_path(rest))};
}

/// The errors don't repeat the URL, which may hold a secret.
Result<SourceAddress> parse_url(const std::string& scheme, std::string_view rest) {
  rest = rest.substr(0, rest.find('#'));
  const std::string_view authority = rest.substr(0, rest.find_first_of("/?"));
  const std::string_view target = rest.substr(authority.size());
  const std::size_t host = authority.rfind('@') + 1;
  SourceAddress address{
      .scheme = scheme,
      .bucket = lower_case(authority.substr(host)),
      .path = FL_TRY(clean_path(percent_decode(target.substr(0, target.find('?'))))),
      .login = percent_decode(authority.substr(0, std::max<std::size_t>(host, 1) - 1)),
      .target = (target.starts_with('/') ? "" : "/") + percent_encode(target, ":/?[]@!$&'()*+,;=%")};
  if (address.bucket.empty() ||
      address.bucket.find_first_not_of(std::string(kBucketLetters) + ":[]") != std::string::npos) {
    return fail(ErrorKind::usage, "the URL names no valid server. Write {}://HOST/FILE", scheme);
  }
  if (rest.size() > kMaxUrlBytes || address.path.contains('\0')) {
    return fail(ErrorKind::usage, "the URL holds a NUL, or is longer than the limit of {} bytes",
                kMaxUrlBytes);
  }
  address.path = address.path.empty() ? "index" : address.path;
  if (const std::optional<std::string> repository = repository_behind(address)) {
    return parse_address(*repository);
  }
  // Whether s3:// reaches the same bucket depends on the caller's endpoint, so this is not corrected
  // silently.
  if (const std::optional<Correction> bucket = bucket_behind(address); bucket && !may_be_file(address)) {
    return fail(ErrorKind::usage, "the URL is the web address of a bucket, and not of one file. {}",
                bucket->advice());
  }
  return address;
}

Result<SourceAddress> parse_file(std::string_view text, std::string_view rest) {
  if (!rest.starts_with('/')) {
    return fail(ErrorKind::usage, "{} is not an absolute path. Write file:///PATH, with three slashes",
                printable(text));
  }
  std::error_code error;
  const std::string resolved = std::filesystem::weakly_canonical(rest, error);
  if (error) {
    return fail_system(error.value(), format_text("cannot resolve {}", text));
  }
  return SourceAddress{.scheme = "file", .path = std::string(trim(resolved, "/"))};
}

}  // namespace

std::string SourceAddress::text() const {
  return scheme == "file" ? "file:///" + path : format_text("{}://{}", scheme, join_path(bucket, path));
}

bool is_source_address(std::string_view text) {
  const std::size_t separator = text.find(kSeparator);
  return separator != std::string_view::npos && text.find('/') > separator;
}

Result<SourceAddress> parse_address(std::string_view text) {
  text = trim(text);
  if (lower_case(text).starts_with(kArnPrefix)) {
    return parse_bucket("s3", text, text);
  }
  if (!is_source_address(text)) {
    return fail(ErrorKind::usage, "{} is not a source. Write {}", printable(text),
                text.starts_with('/') ? printable(format_text("file://{}", text)) : std::string(kForms));
  }
  if (const std::optional<Correction> container = container_behind(text)) {
    return fail(ErrorKind::usage, "{} can't name its account here. {}", printable(text), container->advice());
  }
  const std::string scheme = own_scheme(lower_case(text.substr(0, text.find(kSeparator))));
  const std::string_view rest = text.substr(text.find(kSeparator) + kSeparator.size());
  if (is_scheme_of_buckets(scheme)) {
    return parse_bucket(scheme, text, rest);
  }
  if (scheme == "hf") {
    return parse_hub(text, rest);
  }
  if (scheme == "http" || scheme == "https") {
    return parse_url(scheme, rest);
  }
  if (scheme == kTreeScheme) {
    return parse_tree(rest);
  }
  if (scheme == kVolumeScheme) {
    return SourceAddress{.scheme = scheme, .bucket = FL_TRY(parse_volume_name(rest)).text()};
  }
  if (scheme == "file") {
    return parse_file(text, rest);
  }
  return fail(ErrorKind::usage, "{} is a kind of source that Feedline does not read. Write {}",
              printable(scheme + "://"), kForms);
}

Result<std::string> parse_source_name(std::string_view text) {
  return parse_name(text, "source");
}

Result<std::string> parse_name(std::string_view text, std::string_view kind) {
  std::string name = lower_case(trim(text, " \t\r\n/"));
  if (!is_plain_name(name) || name.size() > kMaxNameBytes || std::isalnum(name.front()) == 0 ||
      std::isalnum(name.back()) == 0) {
    return fail(ErrorKind::usage,
                "{} can't be a {}'s name. Use up to {} letters, digits, dots, hyphens and underscores, "
                "with a letter or a digit at each end",
                printable(text), kind, kMaxNameBytes);
  }
  return name;
}

Result<VolumeName> parse_volume_name(std::string_view text) {
  text = trim(text, " \t\r\n/");
  if (const std::string start = format_text("{}{}", kVolumeScheme, kSeparator);
      lower_case(text).starts_with(start)) {
    text.remove_prefix(start.size());
  }
  const std::size_t at = text.find('@');
  VolumeName volume{.name = FL_TRY(parse_name(text.substr(0, at), "volume"))};
  if (at != std::string_view::npos) {
    volume.number = parse_number<std::uint32_t>(trim(text.substr(at + 1))).value_or(0);
    if (volume.number == 0) {
      return fail(ErrorKind::usage, "{} names no version. They count from 1, as in {}@1", printable(text),
                  volume.name);
    }
  }
  return volume;
}

Result<SourceAddress> parse_repository(std::string_view text) {
  text = trim(text);
  SourceAddress repository = FL_TRY(text.starts_with('/') ? parse_file(text, text) : parse_address(text));
  if (!repository.can_be_written() || repository.is_in_tree()) {
    return fail(ErrorKind::usage,
                "{}:// can't be a store. Name a folder, or a prefix of s3://, gs:// or az://",
                repository.scheme);
  }
  return repository;
}

Result<> check_no_overlap(const SourceAddress& source, const std::string& mount_point) {
  const std::string folder = '/' + source.path;
  if (source.scheme == "file" &&
      (folder == "/" || is_within(mount_point, folder) || is_within(folder, mount_point))) {
    return fail(ErrorKind::failed, "the mount would lead into itself. Keep {} apart from {}", mount_point,
                folder);
  }
  return {};
}

std::string join_path(std::string_view folder, std::string_view name) {
  return std::string(folder).append(folder.empty() || name.empty() ? "" : "/").append(name);
}

bool is_within(std::string_view path, std::string_view folder) {
  return folder.empty() ||
         (path.starts_with(folder) && (path.size() == folder.size() || path[folder.size()] == '/'));
}

}  // namespace feedline
