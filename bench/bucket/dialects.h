// The read requests of S3, GCS and Azure, so that one bucket can stand in for each of them.
#pragma once

#include "http.h"

namespace feedline::bucket {

enum class Dialect : std::uint8_t {
  s3,
  gcs,         ///< The JSON API of GCS, whose paths start with /storage or /download.
  gcs_object,  ///< A GCS request for an object's metadata, and not for its bytes.
  azure,       ///< The account is named `azure`.
};

/// Rewrites a request as the equivalent S3 request, and returns the dialect in which it came.
Dialect translate_to_s3(Request& request);

std::string format_page(Dialect dialect, const ListPage& page, Request& request);
std::string gcs_resource(const ListPage::Object& object);

/// What the dialect calls an object's version. In GCS that is a number.
std::string version_of(Dialect dialect, const std::string& etag);

/// The header lines that the dialect adds to S3's in the response for an object.
std::string object_headers(Dialect dialect, const StoredObject& object);

}  // namespace feedline::bucket
