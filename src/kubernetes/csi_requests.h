// The content of the CSI requests that the driver serves. It is apart from csi/, so that its users need no
// gRPC.
#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace feedline::csi {

using StringMap = std::map<std::string, std::string>;

/// Asks to mount a volume on a folder of a Pod.
struct PublishRequest {
  std::string volume;
  std::string folder;
  bool read_only = false;  ///< Because the Pod or the access mode says so.
  StringMap attributes;
  StringMap secret;
};

/// Asks for a new volume for a claim.
struct CreateRequest {
  std::string name;
  std::uint64_t bytes = 0;
  StringMap parameters;
  StringMap secret;
};

struct CreatedVolume {
  std::string volume;
  StringMap attributes;
};

}  // namespace feedline::csi
