#include "sources/address/hub_token.h"

#include "base/units.h"

namespace feedline {

void add_saved_hub_token(Environment& environment) {
  const auto setting = [&](const char* name, const std::string& otherwise) {
    const std::string value = variable(environment, {name});
    return value.empty() ? otherwise : value;
  };
  const std::string home =
      setting("HF_HOME", setting("XDG_CACHE_HOME", setting("HOME", "") + "/.cache") + "/huggingface");
  std::string token = variable(environment, {"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
  if (token.empty()) {
    token = read_file(setting("HF_TOKEN_PATH", home + "/token"), kKiB).value_or("");
  }
  environment["HF_TOKEN"] = token;
}

}  // namespace feedline
