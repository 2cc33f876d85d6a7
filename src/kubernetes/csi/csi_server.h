// This folder is the gRPC server of the Container Storage Interface (CSI), and its registration with the
// kubelet, so no sidecar is needed. It only translates requests into calls of a Driver's functions.
#pragma once

#include <memory>

#include "base/cancel.h"
#include "base/result.h"
#include "kubernetes/csi_requests.h"

namespace feedline::csi {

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
