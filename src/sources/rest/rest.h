// What the sources that speak HTTP have in common.
#pragma once

#include "net/http_client.h"
#include "sources/source.h"

namespace feedline {

ErrorKind kind_of_status(int status);

/// A server's own words, cut to a length that suits a log.
std::string quoted_message(std::string_view message);

/// An ETag without its quotes, and with them.
std::string version_of(std::string_view etag);
std::string quoted_tag(const std::string& version);

/// Refuses a size or a version that no store could mean.
Result<ObjectInfo> checked_object(ObjectInfo object, std::string_view size);
Result<std::string> checked_version(std::string version);

std::string byte_range(const ReadRequest& request);

/// A range, unless the request is for all of the object.
HttpHeaders headers_to_read(const ReadRequest& request);

/// Checks that the body which follows these headers is the range that was asked for, of that version.
Result<> check_range(const ReadRequest& request, const HttpResponse& response, std::string_view version);

/// Carries out `Source::read` with one GET. `check` sees the headers before any byte goes to the sink.
Result<> read_body(const ReadRequest& request, const ByteSink& sink,
                   const std::function<Result<>(const HttpClient::BodySink&)>& get,
                   const std::function<Result<>(const HttpResponse&)>& check);

/// A body that owns its text.
Payload text_body(std::string text);

/// A body that consists of these, one after the other.
Payload joined_body(std::vector<Payload> pieces);

/// The error for a store's answer that a body does not match its checksum. It is a passing fault, so the body
/// is sent again.
Error checksum_mismatch();
bool is_checksum_mismatch(const Error& error);

/// The certificates that curl, OpenSSL and Python's clients would be told of, or none.
std::string ca_file_in(const Environment& environment);

}  // namespace feedline
