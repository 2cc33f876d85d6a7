#include "crypto/hash.h"

#include <xxhash.h>

#include "crypto/hash_avx2.h"

namespace feedline {

std::uint64_t hash64(std::string_view bytes, std::uint64_t seed) {
  return __builtin_cpu_supports("avx2") ? hash64_with_avx2(bytes.data(), bytes.size(), seed)
                                        : XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

}  // namespace feedline
