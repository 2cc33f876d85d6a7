#pragma once

#include "images/types/image_types.h"
#include "sources/address/address_fields.h"

namespace feedline::image {

FL_FIELDS(ImageRequest, reference, store, caller, platform, plain_http, max_layer_bytes)
FL_FIELDS(ImageRecord, reference, digest, platform, layers, files, bytes, store, created)

}  // namespace feedline::image
