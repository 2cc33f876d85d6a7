#pragma once

#include <cstdint>
#include <string_view>

namespace feedline {

/// CRC-32C. To extend a checksum, pass the CRC of the preceding bytes as `previous`.
std::uint32_t crc32c(std::string_view bytes, std::uint32_t previous = 0);

}  // namespace feedline
