#pragma once

#include <string>
#include <string_view>

#include "base/clock.h"
#include "base/result.h"

namespace feedline {

/// All that it takes to send requests to one bucket. A vendor's SDK finds it, in a program of its own.
struct Credentials {
  std::string url;  ///< Of the bucket, or for Google of the service. No slash is at its end.
  std::string region;
  std::string origin;      ///< Names the bucket alike in whatever way it is reached.
  std::string ca_file;     ///< Empty for the host's certificates.
  std::string access_key;  ///< For Azure, the account that the secret key belongs to.
  std::string secret_key;
  std::string session_token;    ///< For Google and Azure, a bearer token.
  std::string signed_query;     ///< Azure's shared access signature.
  std::string stable_identity;  ///< Stands for credentials that change by the hour. Empty for lasting ones.
  WallTime expiry = WallTime::max();

  [[nodiscard]] bool is_anonymous() const {
    return access_key.empty() && session_token.empty() && signed_query.empty();
  }
  bool operator==(const Credentials&) const = default;
};

/// The form in which a grant travels to the worker.
std::string encode_credentials(const Credentials& credentials);
Credentials decode_credentials(std::string_view text);

// These are for the programs that find grants.

/// A holder: whatever in this process's environment has chosen its credentials.
std::string identity_from_settings(std::string_view prefix);

/// Prints the grant or its error, and ends the process.
[[noreturn]] void print_and_exit(const Result<Credentials>& credentials);

}  // namespace feedline
