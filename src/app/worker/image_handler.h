#pragma once

#include "app/worker/lazy_library.h"
#include "control/control_channel.h"
#include "frontends/snapshotter/snapshotter.h"

namespace feedline {

/// Handles the commands for container images, and runs the snapshotter. Thread-safe.
class ImageHandler {
 public:
  ImageHandler(const Settings& settings, volume::Repositories& repositories);

  /// Starts serving containerd. Call it once.
  Result<> listen(Fd listener);

  Result<Done> preload(const image::ImageRequest& request, const ControlChannel& channel);
  Result<Done> remove(const image::ImageRequest& request, const Cancel& cancel);
  Result<ImageList> list(const image::ImageRequest& request, const Cancel& cancel);

 private:
  image::Images images_;
  snapshotter::Snapshotter snapshotter_;
  const LazyLibrary library_;
  std::shared_ptr<void> service_;
};

}  // namespace feedline
