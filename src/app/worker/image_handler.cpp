#include "app/worker/image_handler.h"

#include "app/worker/volume_handler.h"
#include "base/log.h"
#include "frontends/snapshotter/snapshotter_module.h"

namespace feedline {

ImageHandler::ImageHandler(const Settings& settings, volume::Repositories& repositories)
    : images_({.repositories = repositories,
               // containerd's requests carry no credentials, so the daemon's own are used.
               .default_repository = settings.store.transform([](const SourceAddress& address) {
                 return volume::StorageLocation{.address = address,
                                                .caller = {.environment = current_environment()}};
               }),
               .layers_in_snapshots = [this] { return snapshotter_.preloaded_layers(); }}),
      snapshotter_(format_text("{}/{}", settings.cache_dir, Cache::kSnapshotsFolder), images_,
                   settings.file_mounts),
      library_("feedline-snapshotter.so") {}

Result<> ImageHandler::listen(Fd listener) {
  service_ = FL_TRY(FL_TRY(library_.find<snapshotter::Serve>(snapshotter::kServeSymbol))(
      snapshotter_, std::move(listener)));
  return {};
}

Result<Done> ImageHandler::preload(const image::ImageRequest& request, const ControlChannel& channel) {
  volume::JobProgress progress;
  const ProgressReporter reporter(channel, [&] { return progress_from(request.reference, progress); });

  const auto [image, unpacked] =
      FL_TRY(images_.preload(request, progress, reporter.cancel)
                 .transform_error(with_context("cannot preload " + request.reference)));
  Done done{format_text("Preloaded {} ({}, {}). Of its {}, {} had to be unpacked", image.reference,
                        count_of(image.files, "file"), format_size(image.bytes),
                        count_of(image.layers.size(), "layer"), unpacked)};
  log::info("{}", done.summary);
  return done;
}

Result<Done> ImageHandler::remove(const image::ImageRequest& request, const Cancel& cancel) {
  return Done{"Removed " + FL_TRY(images_.remove(request, cancel))};
}

Result<ImageList> ImageHandler::list(const image::ImageRequest& request, const Cancel& cancel) {
  return ImageList{FL_TRY(images_.list(request, cancel))};
}

}  // namespace feedline
