#include "sources/azure/azure_metadata.h"

#include "sources/object_metadata.h"

namespace feedline::azure {
namespace {

using BlobHeaders = Azure::Storage::Blobs::Models::BlobHttpHeaders;

constexpr const char* kFolderMark = "hdi_isfolder";

/// The properties that hold kContentHeaders, in their order.
constexpr std::array<std::string BlobHeaders::*, kContentHeaders.size()> kContentProperties{
    &BlobHeaders::CacheControl, &BlobHeaders::ContentDisposition, &BlobHeaders::ContentEncoding,
    &BlobHeaders::ContentLanguage, &BlobHeaders::ContentType};

/// `name` is in lower case.
bool is_identifier(std::string_view name) {
  constexpr std::string_view kDigits = "0123456789";
  return !name.empty() && !kDigits.contains(name.front()) &&
         name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") == std::string_view::npos;
}

}  // namespace

Result<BlobMetadata> to_blob_metadata(const ObjectMetadata& metadata) {
  BlobMetadata blob;
  for (const auto& [name, value] : metadata) {
    if (const auto* header = std::ranges::find(kContentHeaders, name); header != kContentHeaders.end()) {
      blob.headers.*kContentProperties.at(header - kContentHeaders.begin()) = value;
    } else if (name.starts_with(kUserMetadataPrefix)) {
      const std::string own = name.substr(kUserMetadataPrefix.size());
      if (!is_identifier(own) || own == kFolderMark) {
        return fail(ErrorKind::usage,
                    "Azure cannot store the metadata {}. A name has only letters, digits and underscores, "
                    "starts with no digit, and is not {}",
                    printable(own), kFolderMark);
      }
      blob.pairs[own] = value;
    }
  }
  return blob;
}

ObjectMetadata from_blob_metadata(const BlobMetadata& blob) {
  HttpHeaders headers;
  for (std::size_t index = 0; index < kContentHeaders.size(); ++index) {
    headers.emplace_back(kContentHeaders.at(index), blob.headers.*kContentProperties.at(index));
  }
  for (const auto& [name, value] : blob.pairs) {
    headers.emplace_back(std::string(kUserMetadataPrefix) + lower_case(name), value);
  }
  return metadata_in(headers);
}

bool marks_folder(std::int64_t size, const Azure::Storage::Metadata& pairs) {
  const auto mark = pairs.find(kFolderMark);
  return size == 0 && mark != pairs.end() && lower_case(mark->second) == "true";
}

}  // namespace feedline::azure
