#pragma once

#include "app/worker/lazy_library.h"
#include "control/control_channel.h"
#include "frontends/snapshotter/snapshotter.h"

namespace feedline {

/// The worker's commands for container images, and its snapshotter. Thread-safe.
class ImageHandler {
 public:
  ImageHandler(const Settings& settings, volume::Repositories& stores);

  /// Answers containerd from now on. It is called once.
  Result<> listen(Fd listener);

  Result<Done> preload(const image::ImageRequest& request, const ControlChannel& channel);
  Result<Done> remove(const image::ImageRequest& request, const Cancel& cancel);
  Result<ImageList> list(const image::ImageRequest& request, const Cancel& cancel);

 private:
  image::Images images_;
  snapshotter::Snapshotter snapshots_;
  const LazyLibrary library_;
  std::shared_ptr<void> service_;
};

}  // namespace feedline
