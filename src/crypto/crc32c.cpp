#include "crypto/crc32c.h"

#include <aws/checksums/crc.h>

namespace feedline {

std::uint32_t crc32c(std::string_view bytes, std::uint32_t previous) {
  return aws_checksums_crc32c_ex(reinterpret_cast<const std::uint8_t*>(bytes.data()), bytes.size(), previous);
}

}  // namespace feedline
