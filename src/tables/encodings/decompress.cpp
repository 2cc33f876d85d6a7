#include "tables/encodings/decompress.h"

#include <snappy.h>
#include <zlib.h>
#include <zstd.h>

#include <array>
#include <memory>

#include "base/packing.h"
#include "base/units.h"

namespace feedline::table {
namespace {

using OutputBuffer = std::array<char, 16 * kKiB>;

/// These window bits make zlib expect a gzip header.
constexpr int kGzipBits = MAX_WBITS + 16;

// The functions below stop once the output exceeds the limit, and return nothing for damaged input.

std::optional<std::string> inflate_all(std::string_view bytes, int window_bits, std::uint64_t limit) {
  z_stream stream{.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(bytes.data())),
                  .avail_in = static_cast<uInt>(bytes.size())};
  int status = inflateInit2(&stream, window_bits);
  const std::unique_ptr<z_stream, decltype(&inflateEnd)> end(&stream, inflateEnd);
  std::string out;
  for (OutputBuffer window; status == Z_OK && out.size() <= limit;) {
    stream.next_out = reinterpret_cast<Bytef*>(window.data());
    stream.avail_out = window.size();
    status = inflate(&stream, Z_NO_FLUSH);
    out.append(window.data(), window.size() - stream.avail_out);
  }
  return status == Z_OK || status == Z_STREAM_END ? std::optional(std::move(out)) : std::nullopt;
}

std::optional<std::string> decompress_zstd(std::string_view bytes, std::uint64_t limit) {
  const std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> context(ZSTD_createDCtx(), ZSTD_freeDCtx);
  ZSTD_inBuffer input{.src = bytes.data(), .size = bytes.size()};
  std::string out;
  OutputBuffer window;
  for (std::size_t wanted = 1; (wanted != 0 || input.pos < input.size) && out.size() <= limit;) {
    ZSTD_outBuffer output{.dst = window.data(), .size = window.size()};
    wanted = ZSTD_decompressStream(context.get(), &output, &input);
    if (ZSTD_isError(wanted) != 0 || (wanted != 0 && output.pos == 0 && input.pos == input.size)) {
      return std::nullopt;
    }
    out.append(window.data(), output.pos);
  }
  return out;
}

/// Avro appends a CRC-32 of the uncompressed bytes. An output larger than `limit` counts as damage.
std::optional<std::string> decompress_snappy(std::string_view bytes, std::uint64_t limit) {
  const std::string_view body = bytes.substr(0, bytes.size() - std::min(bytes.size(), sizeof(std::uint32_t)));
  std::size_t size = 0;
  std::string out;
  if (!snappy::GetUncompressedLength(body.data(), body.size(), &size) || size > limit ||
      !snappy::Uncompress(body.data(), body.size(), &out)) {
    return std::nullopt;
  }
  const auto checksum =
      static_cast<std::uint32_t>(crc32_z(0, reinterpret_cast<const Bytef*>(out.data()), size));
  return bytes.substr(body.size()) == pack(std::byteswap(checksum)) ? std::optional(std::move(out))
                                                                    : std::nullopt;
}

}  // namespace

Result<std::string> decompress(std::string_view codec, std::string_view bytes, std::uint64_t limit) {
  std::optional<std::string> out;
  if (codec == "null") {
    out = bytes;
  } else if (codec == "deflate" || codec == "gzip") {
    out = inflate_all(bytes, codec == "gzip" ? kGzipBits : -MAX_WBITS, limit);
  } else if (codec == "zstandard") {
    out = decompress_zstd(bytes, limit);
  } else if (codec == "snappy") {
    out = decompress_snappy(bytes, limit);
  } else {
    return fail(ErrorKind::failed, "the codec {} is not supported", printable(codec));
  }
  if (!out) {
    return fail(ErrorKind::failed, "its {} compression is damaged", codec);
  }
  if (out->size() > limit) {
    return fail(ErrorKind::too_large, "it expands beyond the limit of {}", format_size(limit));
  }
  return *std::move(out);
}

}  // namespace feedline::table
