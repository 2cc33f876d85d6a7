#pragma once

#include <cstdint>
#include <string_view>

namespace feedline {

/// CRC-32C. `previous` is that of the bytes before these, so a checksum can grow with its bytes.
std::uint32_t crc32c(std::string_view bytes, std::uint32_t previous = 0);

}  // namespace feedline
