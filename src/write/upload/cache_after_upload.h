#pragma once

#include "write/staging/file_content.h"

namespace feedline::writing {

/// Puts what was just sent as `object` into the store, as far as that takes no request and displaces nothing
/// busy.
void cache_after_upload(View& view, const ContentSnapshot& snapshot, const Object& object,
                        const Cancel& cancel);

}  // namespace feedline::writing
