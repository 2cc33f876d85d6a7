// This folder is the gRPC server of the Container Storage Interface (CSI), and its registration with the
// kubelet, so no sidecar is needed. It only translates requests into calls of a Driver's functions.
#pragma once

#include <map>
#include <memory>

#include "base/cancel.h"
#include "base/result.h"

namespace feedline::csi {

using StringMap = std::map<std::string, std::string>;

struct PublishRequest {
  std::string volume;
  std::string folder;
  bool read_only = false;  ///< Because the Pod or the access mode says so.
  StringMap attributes;
  StringMap secret;
};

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

/// What the server calls. The functions must be thread-safe and idempotent.
struct Driver {
  std::string name;
  std::string version;
  std::string node;

  std::function<Result<>(const PublishRequest&, const Cancel&)> publish;
  std::function<Result<>(const std::string& folder, const Cancel&)> unpublish;
  std::function<Result<CreatedVolume>(const CreateRequest&, const Cancel&)> create;
  std::function<Result<>(const std::string& volume, const StringMap& secret, const Cancel&)> find;
  std::function<Result<>(const std::string& volume, const StringMap& secret, const Cancel&)> remove;
};

/// Serves until the result is destroyed. `kubelet_folder` has the same path here as on the node.
Result<std::shared_ptr<void>> serve(Driver driver, const std::string& kubelet_folder);

}  // namespace feedline::csi
