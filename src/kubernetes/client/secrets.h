#pragma once

#include "crypto/digest.h"
#include "kubernetes/client/api_client.h"
#include "kubernetes/csi/csi_server.h"

namespace feedline::kubernetes {

/// An empty name stands for a Secret with nothing in it.
inline Result<csi::StringMap> read_secret(pools::ApiClient& api, const std::string& name_space,
                                          const std::string& name) {
  csi::StringMap values;
  const Json secret = name.empty() ? Json() : FL_TRY(api.get(pools::kSecrets, name_space, name));
  for (const auto& [key, value] : pools::at(secret, "data").items()) {
    values[key] = from_base64(text_of(value));
  }
  return values;
}

}  // namespace feedline::kubernetes
