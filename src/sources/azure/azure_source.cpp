#include "sources/azure/azure_source.h"

#include <azure/storage/blobs/block_blob_client.hpp>

#include "sources/azure/azure_metadata.h"
#include "sources/azure/azure_sdk.h"
#include "sources/rest/rest.h"

namespace feedline {
namespace {

namespace Blobs = Azure::Storage::Blobs;
using azure::call_sdk;
using azure::Container;

Azure::ETag etag_of(const std::string& version) {
  return version.empty() ? Azure::ETag() : Azure::ETag(quoted_tag(version));
}

std::string version_in(const Azure::ETag& etag) {
  return etag.HasValue() ? version_of(etag.ToString()) : "";
}

Azure::Core::Http::HttpRange range_of(const ReadRequest& request) {
  return {.Offset = static_cast<std::int64_t>(request.offset),
          .Length = static_cast<std::int64_t>(request.length)};
}

Blobs::BlobAccessConditions conditions_for(const Destination& to) {
  Blobs::BlobAccessConditions conditions;
  conditions.IfMatch = etag_of(to.replaces);
  conditions.IfNoneMatch = to.replaces.empty() ? Azure::ETag::Any() : Azure::ETag();
  return conditions;
}

/// The options of a whole upload, or of the commit of blocks.
template <class Options>
Result<Options> upload_options(const Destination& to) {
  azure::BlobMetadata blob = FL_TRY(azure::to_blob_metadata(to.metadata));
  return Options{.HttpHeaders = std::move(blob.headers),
                 .Metadata = std::move(blob.pairs),
                 .AccessConditions = conditions_for(to)};
}

/// Sets the options that a whole copy and the copy of a part share.
void set_copy_source(auto& options, const ReadRequest& original, const Credentials& credentials) {
  options.SourceAccessConditions.IfMatch = etag_of(original.version);
  options.SourceAuthorization =
      credentials.session_token.empty() ? "" : "Bearer " + credentials.session_token;
}

/// The names of a blob's blocks must have one length.
std::string block_name(const UploadPart& part) {
  return to_base64(format_text("{}{:05}", part.upload, part.number));
}

Result<ObjectInfo> object_of(const std::string& key, const auto& details, std::int64_t size) {
  return checked_object({.key = key,
                         .version = version_in(details.ETag),
                         .modified = static_cast<WallTime>(details.LastModified)},
                        std::to_string(size));
}

/// Runs `work`, an SDK call that creates a blob, and returns the blob's version.
Result<std::string> create_blob(CredentialProvider& provider, const azure::SdkCall& call, const auto& work) {
  std::string version;
  const auto record_version = [&](const Container& container, const Credentials& credentials) {
    version = version_in(work(container, credentials).Value.ETag);
  };
  FL_TRY(call_sdk(provider, call, record_version).transform_error(missing_as_stale));
  return checked_version(version);
}

}  // namespace

Result<ListPage> AzureSource::list(const ListRequest& request, const Cancel& cancel) {
  Blobs::ListBlobsOptions options{.PageSizeHint = static_cast<std::int32_t>(request.limit)};
  options.Prefix = request.prefix;
  options.ContinuationToken = request.token;
  options.Include = Blobs::Models::ListBlobsIncludeFlags::Metadata;
  ListPage page;
  std::vector<Result<ObjectInfo>> objects;
  const auto take = [&](const auto& response) {
    for (const Blobs::Models::BlobItem& blob : response.Blobs) {
      const bool is_folder =
          azure::marks_folder(blob.BlobSize, blob.Details.Metadata) && !blob.Name.ends_with('/');
      const std::string key = is_folder ? blob.Name + '/' : blob.Name;
      if (!is_folder || request.recursive) {
        objects.push_back(object_of(key, blob.Details, blob.BlobSize));
      } else if (!std::ranges::contains(page.folders, key)) {
        page.folders.push_back(key);
      }
    }
    page.next_token = response.NextPageToken.ValueOr("");
  };
  FL_TRY(call_sdk(provider_, {cancel}, [&](const Container& container, const Credentials&) {
    if (request.recursive) {
      take(container.ListBlobs(options));
    } else {
      const auto response = container.ListBlobsByHierarchy("/", options);
      page.folders = response.BlobPrefixes;
      take(response);
    }
  }));
  for (Result<ObjectInfo>& object : objects) {
    page.objects.push_back(FL_TRY(std::move(object)));
  }
  return page;
}

Result<ObjectInfo> AzureSource::stat(const std::string& key, const Cancel& cancel) {
  Result<ObjectInfo> object;
  FL_TRY(call_sdk(provider_, {cancel}, [&](const Container& container, const Credentials&) {
    const Blobs::Models::BlobProperties properties = container.GetBlobClient(key).GetProperties().Value;
    object = azure::marks_folder(properties.BlobSize, properties.Metadata)
                 ? fail(ErrorKind::not_found, "it is a folder")
                 : object_of(key, properties, properties.BlobSize);
    if (object) {
      object->metadata = azure::from_blob_metadata({properties.HttpHeaders, properties.Metadata});
    }
  }));
  return object;
}

Result<> AzureSource::read(const ReadRequest& request, const ByteSink& sink, const Cancel& cancel) {
  return read_body(request, sink, [&](const HttpClient::BodySink& body) {
    return azure::get_range(provider_, request, body, cancel);
  });
}

Result<std::string> AzureSource::put(const Destination& to, const Payload& bytes, const Cancel& cancel) {
  const auto upload = [&](const Destination& blob) -> Result<std::string> {
    const auto options = FL_TRY(upload_options<Blobs::UploadBlockBlobOptions>(blob));
    return create_blob(provider_, {cancel, bytes}, [&](const Container& container, const Credentials&) {
      azure::PlaceholderStream stream(bytes);
      return container.GetBlockBlobClient(blob.key).Upload(stream, options);
    });
  };
  return put_object(*this, to, upload, cancel);
}

Result<std::string> AzureSource::copy(const Destination& to, const ReadRequest& original,
                                      const Cancel& cancel) {
  return create_blob(provider_, {cancel}, [&](const Container& container, const Credentials& credentials) {
    Blobs::CopyBlobFromUriOptions options{.AccessConditions = conditions_for(to)};
    set_copy_source(options, original, credentials);
    const std::string url = azure::url_to_copy(container, credentials, original.key);
    return container.GetBlobClient(to.key).CopyFromUri(url, options);
  });
}

Result<> AzureSource::remove(const std::string& key, const std::string& version, const Cancel& cancel) {
  Blobs::DeleteBlobOptions options;
  options.AccessConditions.IfMatch = etag_of(version);
  const auto send = [&] {
    return call_sdk(provider_, {cancel}, [&](const Container& container, const Credentials&) {
      container.GetBlobClient(key).Delete(options);
    });
  };
  FL_TRY(remove_version(*this, key, version, send, cancel));
  return key.ends_with('/') ? remove_marked_folder(key.substr(0, key.size() - 1), cancel) : Result<>();
}

Result<> AzureSource::remove_marked_folder(const std::string& key, const Cancel& cancel) {
  const Result<> removed = call_sdk(provider_, {cancel}, [&](const Container& container, const Credentials&) {
    const Blobs::BlobClient blob = container.GetBlobClient(key);
    const Blobs::Models::BlobProperties properties = blob.GetProperties().Value;
    if (azure::marks_folder(properties.BlobSize, properties.Metadata)) {
      Blobs::DeleteBlobOptions options;
      options.AccessConditions.IfMatch = properties.ETag;
      blob.Delete(options);
    }
  });
  const bool is_gone = failed_as(removed, ErrorKind::not_found) || failed_as(removed, ErrorKind::stale);
  return is_gone ? Result<>() : removed;
}

Result<std::string> AzureSource::begin_upload(const Destination& to, const Cancel& /*cancel*/) {
  FL_TRY(azure::to_blob_metadata(to.metadata));  // Otherwise only the last step would refuse it.
  return format_text("{:016x}", to.write_id);
}

Result<std::string> AzureSource::put_part(const Destination& to, const UploadPart& part, const Payload& bytes,
                                          const Cancel& cancel) {
  FL_TRY(call_sdk(provider_, {cancel, bytes}, [&](const Container& container, const Credentials&) {
    azure::PlaceholderStream stream(bytes);
    container.GetBlockBlobClient(to.key).StageBlock(block_name(part), stream);
  }));
  return block_name(part);
}

Result<std::string> AzureSource::copy_part(const Destination& to, const UploadPart& part,
                                           const ReadRequest& original, const Cancel& cancel) {
  const Result<> staged =
      call_sdk(provider_, {cancel}, [&](const Container& container, const Credentials& credentials) {
        Blobs::StageBlockFromUriOptions options{.SourceRange = range_of(original)};
        set_copy_source(options, original, credentials);
        container.GetBlockBlobClient(to.key).StageBlockFromUri(
            block_name(part), azure::url_to_copy(container, credentials, original.key), options);
      });
  FL_TRY(staged.transform_error(missing_as_stale));
  return block_name(part);
}

Result<std::string> AzureSource::finish_upload(const Destination& to, const std::string& /*upload*/,
                                               const std::vector<std::string>& tags, std::uint64_t /*size*/,
                                               const Cancel& cancel) {
  const auto options = FL_TRY(upload_options<Blobs::CommitBlockListOptions>(to));
  return create_blob(provider_, {cancel}, [&](const Container& container, const Credentials&) {
    return container.GetBlockBlobClient(to.key).CommitBlockList(tags, options);
  });
}

/// Azure would store these under another name: it turns a backslash into a slash, and drops a name's last
/// dots.
Result<> AzureSource::check_key(std::string_view key) const {
  if (key.contains('\\') || key.contains("./") || key.ends_with('.')) {
    return fail(ErrorKind::usage, "Azure takes no name that holds a backslash or ends in a dot");
  }
  return check_bucket_key(key);
}

}  // namespace feedline
