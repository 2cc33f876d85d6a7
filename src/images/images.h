// This folder preloads container images: it downloads their layers from an OCI registry and unpacks each into
// a volume with one version, named by the layer's chain ID. The snapshotter then mounts those volumes.
//
// The daemon's local repository has a record of every image that was preloaded on this machine, wherever its
// layers are stored. A layer stays on the machine while such a record or a containerd snapshot refers to it.
#pragma once

#include "base/mutex.h"
#include "images/image_manifest.h"
#include "images/layer_provenance.h"
#include "images/stored_images.h"
#include "volumes/repository/repositories.h"

namespace feedline::image {

/// A layer on one of this machine's disks.
struct LocalLayer {
  std::string folder;  ///< Of the repository or its copy.
  std::string chain_id;
  volume::VersionRecord version;
};

/// Preloads, lists and removes images, and finds their layers for the snapshotter. Thread-safe.
class Images {
 public:
  struct Dependencies {
    volume::Repositories& repositories;
    std::optional<volume::StorageLocation> default_repository;
    std::function<std::set<std::string>()> layers_in_snapshots;  ///< Chain IDs.
  };

  struct PreloadResult {
    ImageRecord image;
    std::size_t unpacked_layers = 0;
  };

  explicit Images(Dependencies deps) : deps_(std::move(deps)) {}

  Result<PreloadResult> preload(const ImageRequest& request, volume::JobProgress& progress,
                                const Cancel& cancel);

  /// The images in the repository that the request names, or else those of this machine.
  Result<std::vector<ImageRecord>> list(const ImageRequest& request, const Cancel& cancel);

  /// Removes an image from this machine, and from the repository if the request names one. Returns the
  /// image's full name.
  Result<std::string> remove(const ImageRequest& request, const Cancel& cancel);

  /// Protects layers from GC until the result is destroyed.
  std::shared_ptr<void> retain_layers(std::vector<std::string> chain_ids);

  /// A layer that containerd is about to download.
  struct LayerPull {
    ImageReference image;  ///< The registry has let the puller read this image's manifest.
    std::string chain_id;
    std::string parent;  ///< The chain ID of the layer beneath. Empty for the lowest layer.
  };

  /// Looks on this machine, and then in the default repository, from which it downloads the layer. A layer is
  /// found only if a preloaded image of the same OCI repository has it on the same parent.
  Result<std::optional<LocalLayer>> find_layer(const LayerPull& pull, const Cancel& cancel);

  /// Opens a layer's volume, and checks its index.
  Result<volume::OpenVersion> open(const LocalLayer& layer, const Cancel& cancel);

  /// Frees the layers on this machine that no image and no snapshot has.
  Result<> collect_garbage(const Cancel& cancel);

 private:
  struct PreloadJob;

  Result<StoredImages> images_in(const volume::StorageLocation& location);
  StoredImages images_in_folder(const std::string& folder) {
    return StoredImages(repositories_.open_folder(folder));
  }
  Result<> resolve_layers(PreloadJob& job, const Cancel& cancel);
  Result<> count_download_bytes(PreloadJob& job, const Cancel& cancel);
  Result<> store_layers(PreloadJob& job, const Cancel& cancel);
  Result<volume::VersionRecord> store_layer(PreloadJob& job, std::size_t number, const Cancel& cancel);
  Result<std::optional<LocalLayer>> find_local_layer(const std::string& chain_id,
                                                     const std::vector<ImageRecord>& images,
                                                     const Cancel& cancel);
  Result<bool> may_use_layer(const LayerPull& pull, const Cancel& cancel);

  /// Frees the layers of `stored` that no image of `records`, no snapshot and no running call uses.
  Result<> collect_garbage(const StoredImages& stored, const StoredImages& records, const Cancel& cancel);

  const Dependencies deps_;
  volume::Repositories& repositories_ = deps_.repositories;
  LayerProvenance provenance_;
  Mutex mutex_;
  std::multiset<std::string> retained_ FL_GUARDED_BY(mutex_);  // Chain IDs.
};

}  // namespace feedline::image
