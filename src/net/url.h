#pragma once

#include <string>

#include "base/result.h"

namespace feedline {

/// Resolves `link`, which may be relative, against the URL `base`.
Result<std::string> resolve_url(const std::string& base, const std::string& link);

/// "scheme://host:port", normalized so that all URLs of one server give the same text. Empty if `url` is
/// malformed.
std::string server_of(const std::string& url);

/// Checks and normalizes an endpoint that a user has set. The result has no slash at its end. `setting` names
/// the variable in the error.
Result<std::string> clean_endpoint(std::string_view text, std::string_view setting);

}  // namespace feedline
