// Reads in the words of the three clouds, so that one bucket can stand in for each of them.
#pragma once

#include "http.h"

namespace feedline::bucket {

enum class Dialect : std::uint8_t {
  s3,
  gcs,         ///< Its JSON API, whose paths start with /storage or /download.
  gcs_object,  ///< The same, asking about an object and not for its bytes.
  azure,       ///< The account is named `azure`.
};

/// Turns a request into that of S3.
Dialect translate_to_s3(Request& request);

std::string format_page(Dialect dialect, const ListPage& page, Request& request);
std::string gcs_resource(const ListPage::Object& object);

/// What an object's answer needs beyond the headers of S3, as whole lines.
std::string object_headers(Dialect dialect, const StoredObject& object);

}  // namespace feedline::bucket
