// XXH3 compiled a second time for processors with AVX2, where it is three times as fast. The values are the
// same.
#define XXH_INLINE_ALL
#include "crypto/hash_avx2.h"

#include <xxhash.h>

namespace feedline {

std::uint64_t hash64_with_avx2(const char* bytes, std::size_t size, std::uint64_t seed) {
  return XXH3_64bits_withSeed(bytes, size, seed);
}

}  // namespace feedline
