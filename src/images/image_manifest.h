#pragma once

#include <vector>

#include "images/registry_client.h"

namespace feedline::image {

struct ManifestLayer {
  std::string digest;
  std::uint64_t size = 0;
  std::string unpacked_digest;  ///< Of the tar file itself.
  std::string chain_id;         ///< Names it together with all beneath it.
};

struct ImageManifest {
  std::string digest;
  std::vector<ManifestLayer> layers;  ///< The lowest first.
};

/// Finds the image for a platform, through an index if the name is one's.
Result<ImageManifest> fetch_manifest(RegistryClient& registry, const ImageReference& image,
                                     const Platform& platform, const Cancel& cancel);

}  // namespace feedline::image
