// Receives a request's body: decodes aws-chunked framing, and verifies every digest, checksum and signature
// that the request names.
#pragma once

#include "crypto/checksum.h"
#include "frontends/s3/s3_call.h"

namespace feedline::s3 {

struct ChecksumAlgorithm {
  Checksum::Algorithm kind;
  std::string_view header;
  std::string_view element;
};

/// The algorithms that a client can name for a body, a part or a whole upload.
inline constexpr auto kChecksumAlgorithms = std::to_array<ChecksumAlgorithm>({
    {Checksum::Algorithm::crc32, "x-amz-checksum-crc32", "ChecksumCRC32"},
    {Checksum::Algorithm::crc32c, "x-amz-checksum-crc32c", "ChecksumCRC32C"},
    {Checksum::Algorithm::crc64nvme, "x-amz-checksum-crc64nvme", "ChecksumCRC64NVME"},
    {Checksum::Algorithm::md5, "x-amz-checksum-md5", "ChecksumMD5"},
    {Checksum::Algorithm::sha1, "x-amz-checksum-sha1", "ChecksumSHA1"},
    {Checksum::Algorithm::sha256, "x-amz-checksum-sha256", "ChecksumSHA256"},
});

/// The size without the chunks' framing.
S3Result<std::uint64_t> declared_size(const http::Request& request);

/// Passes the bytes to `sink` as they arrive. They are verified only if the call succeeds. Returns the body's
/// `x-amz-checksum-` headers.
S3Result<HttpHeaders> receive_body(const S3Call& call, const ByteSink& sink);

/// Receives a request's XML. Its checksum headers may describe the object, and not this body.
S3Result<std::string> receive_text(const S3Call& call);

/// Refuses a request that has a body.
S3Result<> receive_nothing(const S3Call& call);

/// Incrementally decodes a body in the encoding aws-chunked.
class ChunkedBody {
 public:
  /// If `signer` is empty, the chunks have no signatures.
  ChunkedBody(ChunkSigner signer, ByteSink sink) : signer_(std::move(signer)), sink_(std::move(sink)) {}

  S3Result<> add(std::string_view data);

  /// Returns the trailing headers.
  S3Result<HttpHeaders> finish();

 private:
  S3Result<> take_line(std::string_view line);
  S3Result<> check(std::string_view algorithm, std::string_view rest, std::string_view signature);
  S3Result<> end_chunk();

  const ChunkSigner signer_;
  const ByteSink sink_;
  std::string line_;
  std::uint64_t left_ = 0;
  bool is_in_chunk_ = false;  // True until the line break after the chunk's bytes.
  bool has_ended_ = false;
  std::string signature_;
  Digest digest_{Digest::Algorithm::sha256};
  HttpHeaders trailers_;
  bool has_unsigned_trailers_ = false;
};

}  // namespace feedline::s3
