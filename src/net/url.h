#pragma once

#include <string>

#include "base/result.h"

namespace feedline {

/// Where a link leads from the page at `base`.
Result<std::string> resolve_url(const std::string& base, const std::string& link);

/// "scheme://host:port", spelled alike for all URLs of one server. Empty if it is no URL.
std::string server_of(const std::string& url);

/// An endpoint that a user has set, with no slash at its end. `setting` names it in the error.
Result<std::string> clean_endpoint(std::string_view text, std::string_view setting);

}  // namespace feedline
