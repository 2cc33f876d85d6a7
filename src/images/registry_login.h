#pragma once

#include "images/types/image_reference.h"
#include "sources/address/caller.h"

namespace feedline::image {

/// All fields are empty for an anonymous user.
struct RegistryLogin {
  std::string user;
  std::string password;
  std::string identity_token;  ///< Is exchanged for an access token.
  std::string access_token;

  [[nodiscard]] bool is_anonymous() const {
    return user.empty() && identity_token.empty() && access_token.empty();
  }
};

/// Reads the files in which `docker login` and `podman login` save credentials, and runs the credential
/// helpers that those files name.
Result<RegistryLogin> find_login(const ImageReference& image, const Caller& caller, const Cancel& cancel);

}  // namespace feedline::image
