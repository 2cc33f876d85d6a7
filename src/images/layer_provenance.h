// Which repositories are known to hold which layers.
//
// A layer's ID is no secret, and any image's configuration can list it. A registry grants access by
// repository, so a stored layer is given only to a puller of a repository from which its bytes were
// downloaded. The record of a preloaded image says that of each of its layers, since a preload downloads and
// checks every layer that is not yet known for its repository.
#pragma once

#include "base/lru.h"
#include "base/mutex.h"
#include "images/types/image_reference.h"
#include "images/types/image_types.h"

namespace feedline::image {

/// It remembers what it was last told, in memory only. Thread-safe.
class LayerProvenance {
 public:
  /// `parent` is the chain ID of the layer beneath, or empty for the lowest.
  void remember(const ImageReference& image, const std::string& chain_id, std::string parent);

  /// The record must be of a preload that has ended.
  void remember(const ImageRecord& record);

  /// Nothing unless the image's repository is known to hold the layer.
  std::optional<std::string> parent_of(const ImageReference& image, const std::string& chain_id);

 private:
  /// It is enough for thousands of images, and takes up to 30 MB.
  static constexpr std::uint64_t kMaxKnownLayers = 100'000;

  Mutex mutex_;
  Lru<std::string> parents_{kMaxKnownLayers};  // Guarded by mutex_. By repository and chain ID.
};

}  // namespace feedline::image
