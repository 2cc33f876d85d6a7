#pragma once

#include "images/image_manifest.h"
#include "images/layer_tree.h"
#include "volumes/build/piece_packer.h"
#include "volumes/types/job_progress.h"
#include "volumes/types/volume_types.h"

namespace feedline::image {

struct UnpackJob {
  RegistryClient& registry;
  const ManifestLayer& layer;
  LayerTree::LowerLayers lower;
  std::uint64_t max_bytes = 0;
  volume::JobProgress& progress;
};

/// Downloads a layer into a volume, with no file in between. It checks both of the layer's digests.
Result<volume::VersionRecord> unpack_layer(const UnpackJob& job, volume::PiecePacker& packer,
                                           volume::IndexWriter& writer, const Cancel& cancel);

/// Downloads a layer only to check both digests.
Result<> verify_layer(const UnpackJob& job, const Cancel& cancel);

}  // namespace feedline::image
