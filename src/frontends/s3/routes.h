#pragma once

#include "frontends/s3/parameters.h"

namespace feedline::s3 {

/// ListBuckets has no bucket for an S3Call, so it has no `handler`.
const Operation& list_buckets_operation();

/// The operation that a request to a bucket or to an object names. Its parameters are not checked yet.
S3Result<const Operation*> route(const http::Request& request, const RequestTarget& target);

}  // namespace feedline::s3
