#pragma once

#include "formats/image/layer_tree.h"
#include "formats/image/manifest.h"
#include "formats/volume/build/packer.h"
#include "formats/volume/request.h"
#include "formats/volume/tally.h"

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
