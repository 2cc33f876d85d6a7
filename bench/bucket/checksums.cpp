#include "checksums.h"

#include <aws/checksums/checksums.h>
#include <aws/checksums/crc.h>

#include <bit>
#include <mutex>

#include "base/packing.h"
#include "crypto/digest.h"

namespace feedline::bucket {
namespace {

constexpr std::string_view kLineEnd = "\r\n";

/// Removes the first line from `text`, and returns it without its line ending.
std::string_view consume_line(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find(kLineEnd));
  text.remove_prefix(std::min(line.size() + kLineEnd.size(), text.size()));
  return line;
}

}  // namespace

bool decode_chunks(Request& request, std::string& storage) {
  if (!request.headers["x-amz-content-sha256"].starts_with("STREAMING-")) {
    return true;
  }
  std::string_view rest = request.body;
  std::vector<std::string_view> chunks;
  for (;;) {
    const std::string_view line = consume_line(rest);
    const std::optional<std::size_t> size = parse_number<std::size_t>(line.substr(0, line.find(';')), 16);
    if (size == 0) {
      break;
    }
    if (!size || *size > rest.size() || !rest.substr(*size).starts_with(kLineEnd)) {
      return false;
    }
    chunks.push_back(rest.substr(0, *size));
    rest.remove_prefix(*size + kLineEnd.size());
  }
  if (const std::string& name = request.headers["x-amz-trailer"]; !name.empty()) {
    const std::string_view trailer = consume_line(rest);
    if (!trailer.starts_with(name + ':')) {
      return false;
    }
    request.headers[name] = trim(trailer.substr(name.size() + 1));
  }
  if (chunks.size() == 1) {
    request.body = chunks.front();
  } else {
    for (const std::string_view chunk : chunks) {
      storage += chunk;
    }
    request.body = storage;
  }
  return request.headers["x-amz-decoded-content-length"] == std::to_string(request.body.size());
}

bool matches_checksums(Request& request) {
  static std::once_flag prepared;
  std::call_once(prepared, [] { aws_checksums_library_init(aws_default_allocator()); });
  const std::string_view body = request.body;
  const auto matches_crc = [&](const char* header, auto crc_of) {
    // In CompleteMultipartUpload, such a header describes the whole object and not the request's body.
    const std::string& expected = request.headers[header];
    const auto* bytes = reinterpret_cast<const std::uint8_t*>(body.data());
    return expected.empty() || request.method != "PUT" ||
           expected == to_base64(pack(std::byteswap(crc_of(bytes, body.size(), 0))));
  };
  const std::string& expected_md5 = request.headers["content-md5"];
  return (expected_md5.empty() || expected_md5 == to_base64(md5(body))) &&
         matches_crc("x-amz-checksum-crc32", aws_checksums_crc32_ex) &&
         matches_crc("x-amz-checksum-crc32c", aws_checksums_crc32c_ex) &&
         matches_crc("x-amz-checksum-crc64nvme", aws_checksums_crc64nvme_ex);
}

}  // namespace feedline::bucket
