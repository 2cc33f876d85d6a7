// Which OCI repositories are known to hold which layers.
//
// A layer's ID is no secret, and any image's configuration can list it. A registry grants access by OCI
// repository, so a stored layer is given only to a puller of an OCI repository from which the layer's bytes
// were downloaded. A preloaded image's record proves that for each of its layers, since a preload downloads
// and checks every layer that is not yet known for its OCI repository.
#pragma once

#include "base/lru.h"
#include "base/mutex.h"
#include "images/types/image_reference.h"
#include "images/types/image_types.h"

namespace feedline::image {

/// An LRU cache, in memory only. Thread-safe.
class LayerProvenance {
 public:
  /// `parent` is the chain ID of the layer beneath, or empty for the lowest.
  void remember(const ImageReference& image, const std::string& chain_id, std::string parent);

  /// The records must be those of finished preloads.
  void remember(const std::vector<ImageRecord>& records);

  /// The layer's parent, or nothing unless the image's OCI repository is known to hold the layer.
  std::optional<std::string> parent_of(const ImageReference& image, const std::string& chain_id);

 private:
  /// Enough for thousands of images, in up to 30 MB.
  static constexpr std::uint64_t kMaxKnownLayers = 100'000;

  Mutex mutex_;
  Lru<std::string> parents_ FL_GUARDED_BY(mutex_){kMaxKnownLayers};  // By OCI repository and chain ID.
};

}  // namespace feedline::image
