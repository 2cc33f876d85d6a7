#include "sources/s3/request_checksums.h"

#include "crypto/checksum.h"
#include "support/scratch.h"

namespace feedline {
namespace {

TEST(RequestChecksums, ATrailerReadsItsBodyOnceAndIsRightAfterARestart) {
  const std::string bytes = noise((8 << 20) + 16);
  std::uint64_t read_bytes = 0;
  const auto read = [&](std::uint64_t offset, std::span<char> out) {
    read_bytes += out.size();
    return payload_of(bytes).read(offset, out);
  };
  const Payload body = with_trailing_crc32c({.body = {.size = bytes.size(), .read = read}}).body;
  std::string sent(body.size, '\0');
  must(body.read(0, std::span(sent).first(1000)));

  read_bytes = 0;
  constexpr std::uint64_t kPiece = 100'003;
  for (std::uint64_t offset = 0; offset < body.size; offset += kPiece) {
    must(body.read(offset, std::span(sent).subspan(offset, std::min(kPiece, body.size - offset))));
  }
  EXPECT_EQ(read_bytes, bytes.size());
  EXPECT_TRUE(sent == format_text("800000\r\n{}\r\n10\r\n{}\r\n0\r\nx-amz-checksum-crc32c:{}\r\n\r\n",
                                  bytes.substr(0, 8 << 20), bytes.substr(8 << 20),
                                  to_base64(Checksum(Checksum::Algorithm::crc32c).add(bytes).finish())));
}

}  // namespace
}  // namespace feedline
