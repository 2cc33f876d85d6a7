#include "crypto/checksum.h"

#include <gtest/gtest.h>

namespace feedline {
namespace {

TEST(Checksum, HasThePublishedCheckValues) {
  const auto hex_of = [](Checksum::Algorithm algorithm) {
    return to_hex(Checksum(algorithm).add("1234").add("56789").finish());
  };
  EXPECT_EQ(hex_of(Checksum::Algorithm::crc32), "cbf43926");
  EXPECT_EQ(hex_of(Checksum::Algorithm::crc32c), "e3069283");
  EXPECT_EQ(hex_of(Checksum::Algorithm::crc64nvme), "ae8b14860a799888");
  Checksum crc(Checksum::Algorithm::crc32c);
  const std::string first = crc.add("1234").finish();
  EXPECT_EQ(to_hex(combine_crc32c(first, crc.add("56789").finish(), 5)), "e3069283");
}

}  // namespace
}  // namespace feedline
