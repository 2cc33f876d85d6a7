#include "sources/s3/request_checksums.h"

#include "base/units.h"
#include "crypto/checksum.h"
#include "sources/rest/rest.h"

namespace feedline {
namespace {

constexpr std::string_view kCrc32cHeader = "x-amz-checksum-crc32c";

/// MinIO takes no chunk above 16 MiB. A usual part is one chunk.
constexpr std::uint64_t kMaxEncodedChunkBytes = 8 * kMiB;

/// The CRC32C of a body, which is computed while the body is read from its start to its end.
class RunningCrc {
 public:
  explicit RunningCrc(Payload body) : body_(std::move(body)) {}

  Result<> read(std::uint64_t offset, std::span<char> out) {
    if (offset == 0) {
      crc_.finish();  // The request may be sent a second time.
    }
    FL_TRY(body_.read(offset, out));
    crc_.add({out.data(), out.size()});
    if (offset + out.size() == body_.size) {
      result_ = crc_.finish();
    }
    return {};
  }

  /// The last, empty chunk and the trailer. Its size is known from the start.
  [[nodiscard]] std::string ending() const {
    return format_text("0\r\n{}:{}\r\n\r\n", kCrc32cHeader, to_base64(result_));
  }

 private:
  const Payload body_;
  Checksum crc_{Checksum::Algorithm::crc32c};
  std::string result_ = crc_.finish();
};

Result<HttpRequest> with_checksum_header(HttpRequest request, std::string_view name,
                                         Checksum::Algorithm algorithm, const Cancel& cancel) {
  request.headers.emplace_back(name, to_base64(FL_TRY(checksum_of(algorithm, request.body, cancel))));
  return request;
}

}  // namespace

Result<HttpRequest> with_md5(HttpRequest request, const Cancel& cancel) {
  return with_checksum_header(std::move(request), "content-md5", Checksum::Algorithm::md5, cancel);
}

Result<HttpRequest> with_crc32c(HttpRequest request, const Cancel& cancel) {
  return with_checksum_header(std::move(request), kCrc32cHeader, Checksum::Algorithm::crc32c, cancel);
}

HttpRequest with_trailing_crc32c(HttpRequest request) {
  const std::uint64_t size = request.body.size;
  const auto crc = std::make_shared<RunningCrc>(std::move(request.body));
  std::vector<Payload> pieces;
  for (std::uint64_t start = 0; start < size; start += kMaxEncodedChunkBytes) {
    const std::uint64_t length = std::min(kMaxEncodedChunkBytes, size - start);
    const auto read_chunk = [crc, start](std::uint64_t offset, std::span<char> out) {
      return crc->read(start + offset, out);
    };
    pieces.push_back(text_body(format_text("{:x}\r\n", length)));
    pieces.push_back({.size = length, .read = read_chunk});
    pieces.push_back(payload_of("\r\n"));
  }
  const auto read_ending = [crc](std::uint64_t offset, std::span<char> out) {
    return text_body(crc->ending()).read(offset, out);
  };
  pieces.push_back({.size = crc->ending().size(), .read = read_ending});
  request.body = joined_body(std::move(pieces));
  request.headers.emplace_back("content-encoding", "aws-chunked");
  request.headers.emplace_back("x-amz-content-sha256", "STREAMING-UNSIGNED-PAYLOAD-TRAILER");
  request.headers.emplace_back("x-amz-decoded-content-length", std::to_string(size));
  request.headers.emplace_back("x-amz-trailer", kCrc32cHeader);
  return request;
}

}  // namespace feedline
