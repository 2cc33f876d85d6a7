// `ObjectMetadata`, as the properties and the metadata of a blob.
#pragma once

#include <azure/storage/blobs/rest_client.hpp>

#include "sources/source.h"

namespace feedline::azure {

struct BlobMetadata {
  Azure::Storage::Blobs::Models::BlobHttpHeaders headers;
  Azure::Storage::Metadata pairs;
};

/// Refuses a name that Azure would refuse, or that would make the blob a folder.
Result<BlobMetadata> to_blob_metadata(const ObjectMetadata& metadata);
ObjectMetadata from_blob_metadata(const BlobMetadata& blob);

/// A hierarchical namespace shows a folder as an empty blob with a mark, and so do some tools without one.
bool marks_folder(std::int64_t size, const Azure::Storage::Metadata& pairs);

}  // namespace feedline::azure
