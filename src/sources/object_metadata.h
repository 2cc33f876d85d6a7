// The names in `ObjectMetadata`: the content headers that every cloud stores, and the user's own pairs.
#pragma once

#include <algorithm>
#include <array>

#include "sources/source.h"

namespace feedline {

inline constexpr auto kContentHeaders = std::to_array<std::string_view>(
    {"cache-control", "content-disposition", "content-encoding", "content-language", "content-type"});

/// The user's own name follows it.
inline constexpr std::string_view kUserMetadataPrefix = "x-amz-meta-";

/// Those of `headers` that are metadata and have a value, in the order of their names.
inline ObjectMetadata metadata_in(const HttpHeaders& headers) {
  ObjectMetadata metadata;
  for (const auto& [name, value] : headers) {
    if (!value.empty() &&
        (name.starts_with(kUserMetadataPrefix) || std::ranges::contains(kContentHeaders, name))) {
      metadata.emplace_back(name, value);
    }
  }
  std::ranges::sort(metadata);
  return metadata;
}

}  // namespace feedline
