#pragma once

#include "base/buffer.h"
#include "read/fetcher.h"
#include "sources/retry/retrying_source.h"

namespace feedline::writing {

/// A source, with one set of credentials. Thread-safe.
struct SourceAccess {
  std::string origin;
  RetryingSource& source;
  Fetcher& fetcher;

  /// Reads through the cache. It shares ownership of the view, so `source` and `fetcher` stay valid.
  std::function<Result<std::uint64_t>(const Object&, std::uint64_t offset, std::span<char>, const Cancel&)>
      read;
  std::function<Result<std::vector<Slice>>(const Object&, std::uint64_t offset, std::uint64_t length,
                                           const Cancel&)>
      read_slices;
};

using SourceAccessPtr = std::shared_ptr<const SourceAccess>;

}  // namespace feedline::writing
