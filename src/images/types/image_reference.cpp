#include "images/types/image_reference.h"

#include <sys/utsname.h>

#include <algorithm>
#include <map>

#include "crypto/digest.h"
#include "sources/address/source_address.h"

namespace feedline::image {
namespace {

constexpr std::string_view kAlgorithm = "sha256:";
constexpr std::size_t kDigestDigits = 64;
constexpr std::size_t kMaxTagBytes = 128;
constexpr std::size_t kMaxRepositoryBytes = 255;

/// Letters, digits and `others`.
bool is_made_of(std::string_view text, std::string_view others) {
  return !text.empty() && std::ranges::all_of(text, [&](char letter) {
    return std::isalnum(static_cast<unsigned char>(letter)) != 0 || others.contains(letter);
  });
}

bool is_path_part(std::string_view part) {
  return is_made_of(part, "._-") && std::isalnum(part.front()) != 0 && std::isalnum(part.back()) != 0;
}

std::string_view without_scheme(std::string_view text) {
  return is_source_address(text) ? text.substr(text.find("://") + 3) : text;
}

}  // namespace

std::string ImageReference::text() const {
  return format_text("{}/{}{}{}{}{}", registry, repository, tag.empty() ? "" : ":", tag,
                     digest.empty() ? "" : "@", digest);
}

Result<ImageReference> parse_reference(std::string_view text) {
  std::string_view rest = trim(without_scheme(trim(text)), "/");
  ImageReference reference{.registry = std::string(kDefaultRegistry)};
  bool is_valid = true;
  if (const std::size_t at = rest.find('@'); at != std::string_view::npos) {
    reference.digest = lower_case(rest.substr(at + 1));
    is_valid = is_digest(reference.digest);
    rest = rest.substr(0, at);
  }
  const std::string first = lower_case(rest.substr(0, rest.find('/')));
  if (rest.contains('/') && (first.contains('.') || first.contains(':') || first == "localhost")) {
    reference.registry = registry_name(first);
    rest.remove_prefix(first.size() + 1);
  }
  if (const std::size_t colon = rest.find(':'); colon != std::string_view::npos) {
    reference.tag = rest.substr(colon + 1);
    is_valid = is_valid && is_made_of(reference.tag, "._-") && reference.tag.size() <= kMaxTagBytes &&
               !reference.tag.starts_with('.');
    rest = rest.substr(0, colon);
  } else if (reference.digest.empty()) {
    reference.tag = "latest";
  }
  reference.repository =
      (reference.registry == kDefaultRegistry && !rest.contains('/') ? "library/" : "") + lower_case(rest);
  if (!is_valid || rest.empty() || rest.size() > kMaxRepositoryBytes ||
      !is_made_of(reference.registry, ".-:[]") ||
      !std::ranges::all_of(split(reference.repository, '/'), is_path_part)) {
    return fail(ErrorKind::usage, "{} names no image. Write [REGISTRY/]NAME[:TAG][@sha256:DIGEST]",
                printable(text));
  }
  return reference;
}

std::string registry_name(std::string_view text) {
  text = without_scheme(trim(text));
  const std::string host = lower_case(text.substr(0, text.find('/')));
  const std::string hub(kDefaultRegistry);
  return host == "index." + hub || host == "registry-1." + hub ? hub : host;
}

bool is_digest(std::string_view text) {
  return text.starts_with(kAlgorithm) && text.size() == kAlgorithm.size() + kDigestDigits &&
         text.find_first_not_of("0123456789abcdef", kAlgorithm.size()) == std::string_view::npos;
}

std::string as_digest(std::string_view hash) {
  return std::string(kAlgorithm) + to_hex(hash);
}

std::string Platform::text() const {
  return join_path(join_path(os, architecture), variant);
}

Result<Platform> parse_platform(std::string_view text) {
  utsname machine{};
  ::uname(&machine);
  const std::string clean = trim(text).empty() ? machine.machine : lower_case(trim(text, " \t\r\n/"));
  std::vector<std::string_view> parts = split(clean, '/');
  if (parts.size() == 1) {
    parts.insert(parts.begin(), "linux");
  }
  if (parts.size() < 2 || parts.size() > 3 ||
      !std::ranges::all_of(parts, [](std::string_view part) { return is_made_of(part, "._-"); })) {
    return fail(ErrorKind::usage, "{} is no platform. Write it as in linux/amd64", printable(text));
  }
  const std::map<std::string_view, std::string_view> aliases{
      {"x86_64", "amd64"}, {"x86-64", "amd64"}, {"aarch64", "arm64"}};
  Platform platform{.os = std::string(parts[0]),
                    .architecture = std::string(aliases.contains(parts[1]) ? aliases.at(parts[1]) : parts[1]),
                    .variant = std::string(parts.size() > 2 ? parts[2] : "")};
  const std::map<std::string, std::string> default_variants{{"amd64", "v1"}, {"arm64", "v8"}, {"arm", "v7"}};
  if (default_variants.contains(platform.architecture) &&
      default_variants.at(platform.architecture) == platform.variant) {
    platform.variant.clear();
  }
  return platform;
}

}  // namespace feedline::image
