#include "app/worker/image_handler.h"

#include "app/worker/volume_handler.h"
#include "base/log.h"
#include "frontends/snapshotter/snapshotter_module.h"

namespace feedline {

ImageHandler::ImageHandler(const Settings& settings, volume::Repositories& stores)
    : images_({.repositories = stores,
               // containerd's requests carry no credentials, so the daemon's own are used.
               .default_repository = settings.store.transform([](const SourceAddress& store) {
                 return volume::StorageLocation{.address = store,
                                                .caller = {.environment = current_environment()}};
               }),
               .layers_in_snapshots = [this] { return snapshots_.preloaded_layers(); }}),
      snapshots_(format_text("{}/{}", settings.cache_dir, Cache::kSnapshotsFolder), images_,
                 settings.file_mounts),
      library_("feedline-snapshotter.so") {}

Result<> ImageHandler::listen(Fd listener) {
  service_ = FL_TRY(
      FL_TRY(library_.find<snapshotter::Serve>(snapshotter::kServeSymbol))(snapshots_, std::move(listener)));
  return {};
}

Result<Done> ImageHandler::preload(const image::ImageRequest& request, const ControlChannel& channel) {
  return with_progress(
      request.reference, channel, [&](volume::JobProgress& progress, const Cancel& cancel) -> Result<Done> {
        const auto [image, unpacked] =
            FL_TRY(images_.preload(request, progress, cancel)
                       .transform_error(with_context("cannot preload " + request.reference)));
        const Done done{format_text("Preloaded {} ({}, {}). Of its {}, {} had to be unpacked",
                                    image.reference, count_of(image.files, "file"), format_size(image.bytes),
                                    count_of(image.layers.size(), "layer"), unpacked)};
        log::info("{}", done.summary);
        return Done(done);
      });
}

Result<Done> ImageHandler::remove(const image::ImageRequest& request, const Cancel& cancel) {
  return Done{"Removed " + FL_TRY(images_.remove(request, cancel))};
}

Result<ImageList> ImageHandler::list(const image::ImageRequest& request, const Cancel& cancel) {
  return ImageList{FL_TRY(images_.list(request, cancel))};
}

}  // namespace feedline
