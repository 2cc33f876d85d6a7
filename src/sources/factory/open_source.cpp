#include "sources/factory/open_source.h"

#include <unistd.h>

#include "net/tenant.h"
#include "sources/azure/azure_source.h"
#include "sources/file/file_source.h"
#include "sources/gcs/gcs_source.h"
#include "sources/http/http_source.h"
#include "sources/huggingface/hub_bucket_source.h"
#include "sources/huggingface/hub_source.h"
#include "sources/s3/s3_source.h"

namespace feedline {
namespace {

SourceIdentity for_tenant(SourceIdentity identity, const Caller& caller) {
  if (const std::string tenant = tenant_in(caller.environment); !tenant.empty()) {
    identity.principal = principal_of(identity.principal + tenant);
  }
  return identity;
}

}  // namespace

Result<SourceIdentity> identify_whole_hub(const Caller& caller, SharedSourceState& shared) {
  return for_tenant(FL_TRY(hub::Client(caller, shared.hub).identify()), caller);
}

Result<OpenedSource> open_source(const SourceAddress& address, const Caller& caller,
                                 std::optional<SourceIdentity> known, SharedSourceState& shared,
                                 const Cancel& cancel) {
  const auto identified = [&](auto source) -> Result<OpenedSource> {
    SourceIdentity identity = known ? *known : for_tenant(FL_TRY(source->identify(cancel)), caller);
    identity.tenant = tenant_name_in(caller.environment);
    return OpenedSource{.identity = std::move(identity), .source = std::move(source)};
  };
  if (address.scheme == "file") {
    return OpenedSource{.identity = {.origin = "file://",
                                     .principal = std::to_string(::geteuid()),
                                     .tenant = tenant_name_in(caller.environment)},
                        .source = std::make_unique<FileSource>()};
  }
  FL_TRY(address.is_bucket() && !known
             ? check_storage_options(storage_options_in(caller.environment), address.scheme)
             : Result<>());
  if (address.scheme == "s3") {
    const std::string bucket = FL_TRY(resolve_bucket_name(address, caller, known, cancel));
    return identified(std::make_unique<S3Source>(bucket, caller));
  }
  if (address.scheme == "gs") {
    return identified(std::make_unique<GcsSource>(address.bucket, caller));
  }
  if (address.scheme == "az") {
    return identified(std::make_unique<AzureSource>(address.bucket, caller));
  }
  if (address.is_whole_hub()) {
    return fail(ErrorKind::usage,
                "the whole Hub can only be mounted. Name a repository, as in hf://OWNER/NAME");
  }
  if (address.scheme == "hf" && address.bucket.starts_with("buckets/")) {
    return identified(std::make_unique<HubBucketSource>(address.bucket, caller, shared.hub));
  }
  if (address.scheme == "hf") {
    return identified(std::make_unique<HubSource>(address.bucket, caller, shared.hub));
  }
  if (address.scheme.starts_with("http")) {
    return identified(std::make_unique<HttpSource>(address, caller, shared.spools));
  }
  if (address.is_volume()) {
    return fail(ErrorKind::usage,
                "a volume is read through its mount. Mount it, and name that folder with file://");
  }
  return fail(ErrorKind::usage, "{} is no store of its own", address.text());
}

}  // namespace feedline
