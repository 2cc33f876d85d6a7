// This folder holds the requests and responses of the image commands, and parses image names. The command
// line includes it, so it depends on nothing heavy.
#pragma once

#include <vector>

#include "base/units.h"
#include "volumes/types/volume_types.h"

namespace feedline::image {

struct ImageRequest {
  std::string reference;
  std::optional<SourceAddress> store;  ///< The repository that `--store` names.
  Caller caller;
  std::string platform;  ///< Empty for this machine's.
  bool plain_http = false;
  std::uint64_t max_layer_bytes = 64 * kGiB;  ///< Unpacked.
};

/// The record of a preloaded image.
struct ImageRecord {
  std::string reference;
  std::string digest;  ///< Of its manifest.
  std::string platform;
  std::vector<std::string> layers;  ///< Chain IDs, the lowest first.
  std::uint64_t files = 0;
  std::uint64_t bytes = 0;
  std::string store;
  WallTime created;
};

}  // namespace feedline::image
