#pragma once

#include "sources/address/caller.h"

namespace feedline {

/// Puts the token that `hf auth login` saved into HF_TOKEN, unless that is set. The command does this, and
/// not the worker, since the file may lie in one of the worker's own mounts.
void add_saved_hub_token(Environment& environment);

}  // namespace feedline
