#pragma once

#include "images/types/image_types.h"
#include "volumes/repository/volume_storage.h"

namespace feedline::image {

/// The image records and the layers in one repository. A copyable handle, and thread-safe.
class StoredImages {
 public:
  /// A pending record protects the layers of an unfinished preload from GC.
  enum class RecordState : std::uint8_t { complete, pending };

  explicit StoredImages(std::shared_ptr<volume::Repository> repository)
      : repository_(std::move(repository)) {}

  [[nodiscard]] Result<std::vector<ImageRecord>> images(RecordState state, const Cancel& cancel) const;

  /// Fails as `not_found`.
  [[nodiscard]] Result<ImageRecord> find(const std::string& reference, const std::string& platform,
                                         const Cancel& cancel) const;

  Result<> put(const ImageRecord& image, RecordState state, const Cancel& cancel) const;
  Result<> remove(const ImageRecord& image, RecordState state, const Cancel& cancel) const;

  /// The chain IDs of all stored layers.
  [[nodiscard]] Result<std::vector<std::string>> layers(const Cancel& cancel) const;

  /// `chain_id` must be a digest.
  [[nodiscard]] volume::VolumeStorage storage_of(const std::string& chain_id) const;

 private:
  std::shared_ptr<volume::Repository> repository_;
};

}  // namespace feedline::image
