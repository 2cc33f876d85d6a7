#include "sources/address/hub_token.h"

#include "base/units.h"

namespace feedline {
namespace {

/// The token of a browser login is a JWT of a few kilobytes.
constexpr std::uint64_t kMaxTokenBytes = 64 * kKiB;

std::string variable_or(const Environment& environment, const char* name, const std::string& otherwise) {
  const std::string value = variable(environment, {name});
  return value.empty() ? otherwise : value;
}

}  // namespace

std::string hub_home_in(const Environment& environment) {
  const std::string caches =
      variable_or(environment, "XDG_CACHE_HOME", variable(environment, {"HOME"}) + "/.cache");
  return variable_or(environment, "HF_HOME", caches + "/huggingface");
}

void add_saved_hub_token(Environment& environment) {
  std::string token = variable(environment, {"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
  environment.erase(kHubTokenFileVariable);
  if (token.empty()) {
    const std::string path = variable_or(environment, "HF_TOKEN_PATH", hub_home_in(environment) + "/token");
    token = read_file(path, kMaxTokenBytes).value_or("");
    if (!token.empty()) {
      environment[kHubTokenFileVariable] = path;
    }
  }
  environment["HF_TOKEN"] = token;
}

}  // namespace feedline
