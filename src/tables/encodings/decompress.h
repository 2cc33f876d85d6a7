#pragma once

#include <string>

#include "base/result.h"

namespace feedline::table {

/// `codec` is "gzip", or one of Avro's: "null", "deflate", "snappy" or "zstandard".
Result<std::string> decompress(std::string_view codec, std::string_view bytes, std::uint64_t limit);

}  // namespace feedline::table
