#pragma once

#include <cstdint>
#include <string_view>

namespace feedline {

/// XXH3, 64 bits. Its values are stored on disk, so the function must never change.
std::uint64_t hash64(std::string_view bytes, std::uint64_t seed = 0);

}  // namespace feedline
