// Three forms in which a request to S3 can carry a checksum of its body.
#pragma once

#include "net/http_client.h"

namespace feedline {

/// Every object store verifies Content-MD5, but computing it takes over a second for each gigabyte.
Result<HttpRequest> with_md5(HttpRequest request, const Cancel& cancel);

/// Processors compute a CRC32C about as fast as they copy memory, but only some object stores verify it.
Result<HttpRequest> with_crc32c(HttpRequest request, const Cancel& cancel);

/// The CRC32C follows the body in the aws-chunked encoding, so the body is read only once. The result can be
/// sent again, but not on two threads at once.
HttpRequest with_trailing_crc32c(HttpRequest request);

}  // namespace feedline
