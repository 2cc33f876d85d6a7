#pragma once

#include "sources/address/caller.h"

namespace feedline {

/// Names the file from which HF_TOKEN was read. A saved token may expire, and Hugging Face's clients then put
/// a new one there.
inline constexpr const char* kHubTokenFileVariable = "FEEDLINE_HUB_TOKEN_FILE";

/// The folder in which Hugging Face's clients keep their token, and by default their cache.
std::string hub_home_in(const Environment& environment);

/// Puts the token that `hf auth login` saved into HF_TOKEN, unless that is set. The command does this, and
/// not the worker, since the file may lie in one of the worker's own mounts.
void add_saved_hub_token(Environment& environment);

}  // namespace feedline
