#pragma once

#include <vector>

#include "images/registry_client.h"

namespace feedline::image {

struct ManifestLayer {
  std::string digest;
  std::uint64_t size = 0;
  std::string unpacked_digest;  ///< Of the uncompressed tar file.
  std::string chain_id;         ///< Identifies this layer together with all layers beneath it.
};

struct ImageManifest {
  std::string digest;
  std::vector<ManifestLayer> layers;  ///< The lowest first.
};

/// Fetches the image's manifest and configuration. If the name is that of a multi-platform index, `platform`
/// chooses the image.
Result<ImageManifest> fetch_manifest(RegistryClient& registry, const ImageReference& image,
                                     const Platform& platform, const Cancel& cancel);

}  // namespace feedline::image
