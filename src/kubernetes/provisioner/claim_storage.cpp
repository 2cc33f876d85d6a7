#include "kubernetes/provisioner/claim_storage.h"

#include "base/random.h"
#include "kubernetes/tenants/pod_volume_attributes.h"
#include "sources/factory/open_source.h"
#include "sources/retry/retrying_source.h"

namespace feedline::kubernetes {
namespace {

/// Retries are short, since the caller reports the error and tries again itself.
constexpr Duration kClaimRetryTimeout = 5s;
constexpr std::size_t kParallelDeletions = 32;

std::string marker_of(const SourceAddress& volume) {
  const std::size_t name = volume.path.rfind('/') + 1;
  return format_text("{}{}claim-{}", volume.path.substr(0, name), kInternalPrefix, volume.path.substr(name));
}

Result<SourceAddress> address_of(const std::string& volume) {
  Result<SourceAddress> address = parse_repository(volume);
  if (!address || address->path.empty()) {
    return fail(ErrorKind::not_found, "{} is no claim's volume", printable(volume));
  }
  return address;
}

/// Returns the object's content, which an earlier call may have written.
Result<std::string> put_if_absent(Source& source, const std::string& key, const std::string& bytes,
                                  const Cancel& cancel) {
  const Result<std::string> put =
      source.writer().put({.key = key, .write_id = random_id()}, payload_of(bytes), cancel);
  if (!failed_as(put, ErrorKind::stale)) {
    return put.transform([&](const std::string&) { return bytes; });
  }
  const ObjectInfo existing = FL_TRY(source.stat(key, cancel));
  std::string content;
  const ReadRequest start{.key = key,
                          .version = existing.version,
                          .size = existing.size,
                          .length = std::min(existing.size, kKiB)};
  FL_TRY(start.length == 0 ? Result<>() : source.read(start, append_to(content), cancel));
  return content;
}

Result<> erase_folder(Source& source, const std::string& prefix, const Cancel& cancel) {
  ListRequest request{.prefix = prefix,
                      .recursive = source.lists_in_bulk() && !source.may_have_real_folders()};
  do {
    const ListPage page = FL_TRY(source.list(request, cancel));
    FL_TRY(parallel_for(page.objects.size(), kParallelDeletions, [&](std::size_t index) {
      return source.writer().remove(page.objects[index].key, "", cancel);
    }));
    for (const std::string& folder : page.folders) {
      FL_TRY(erase_folder(source, folder, cancel));
    }
    request.token = page.next_token;
  } while (!request.token.empty());
  return source.writer().remove(prefix, "", cancel);
}

}  // namespace

Result<csi::CreatedVolume> ClaimStorage::create(const csi::CreateRequest& claim, const Cancel& cancel) {
  csi::StringMap attributes = claim.parameters;
  std::erase_if(attributes, [](const auto& entry) { return entry.first.contains(".k8s.io/"); });
  const VolumeSpec spec = FL_TRY(parse_attributes({.attributes = attributes}));
  SourceAddress address = spec.mount.source.address;
  if (!address.can_be_written() || address.is_in_tree()) {
    return fail(ErrorKind::usage, "{} can't hold claims. Name a bucket's prefix or a folder", address.text());
  }
  std::erase_if(attributes, [](const auto& entry) { return lower_case(trim(entry.first)) == "source"; });
  const bool is_plain = parse_name(claim.name, "claim").value_or("") == claim.name;
  address.path = join_path(address.path, is_plain ? claim.name : principal_of(claim.name));

  const auto add_context = with_context(address.text());
  const std::unique_ptr<Source> source =
      FL_TRY(open(address, claim.secret, cancel, spec.storage).transform_error(add_context));
  const std::string size = format_text("{}\n", claim.bytes);
  if (FL_TRY(put_if_absent(*source, marker_of(address), size, cancel).transform_error(add_context)) != size) {
    return fail(ErrorKind::exists, "{} is there already, with another size", address.text());
  }
  // With this folder marker, an empty claim can be mounted read-only too.
  FL_TRY(put_if_absent(*source, address.path + '/', "", cancel).transform_error(add_context));
  return csi::CreatedVolume{.volume = address.text(), .attributes = attributes};
}

Result<> ClaimStorage::find(const std::string& volume, const csi::StringMap& secret, const Cancel& cancel) {
  const SourceAddress address = FL_TRY(address_of(volume));
  FL_TRY(FL_TRY(open(address, secret, cancel))
             ->stat(marker_of(address), cancel)
             .transform_error(with_context(volume)));
  return {};
}

Result<> ClaimStorage::remove(const std::string& volume, const csi::StringMap& secret, const Cancel& cancel) {
  if (const Result<> found = find(volume, secret, cancel); !found) {
    return failed_as(found, ErrorKind::not_found) ? Result<>() : found;
  }
  const SourceAddress address = FL_TRY(address_of(volume));
  const std::unique_ptr<Source> source = FL_TRY(open(address, secret, cancel));
  return erase_folder(*source, address.path + '/', cancel)
      .and_then([&] { return source->writer().remove(marker_of(address), "", cancel); })
      .transform_error(with_context(volume));
}

Result<std::unique_ptr<Source>> ClaimStorage::open(const SourceAddress& address, const csi::StringMap& secret,
                                                   const Cancel& cancel, const StorageOptions& storage) {
  FL_TRY(tenants_.check("", address));
  Caller caller = FL_TRY(tenants_.caller_for_class(secret));
  set_storage_options(caller.environment, storage);
  OpenedSource opened = FL_TRY(open_source(address, caller, std::nullopt, source_state_, cancel));
  return std::make_unique<RetryingSource>(std::move(opened.source),
                                          RetryPolicy{.timeout = kClaimRetryTimeout});
}

}  // namespace feedline::kubernetes
