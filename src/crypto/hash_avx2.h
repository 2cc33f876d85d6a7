#pragma once

#include <cstddef>
#include <cstdint>

namespace feedline {

/// Only for hash.cpp.
std::uint64_t hash64_with_avx2(const char* bytes, std::size_t size, std::uint64_t seed);

}  // namespace feedline
