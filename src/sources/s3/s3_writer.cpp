#include "sources/s3/s3_writer.h"

#include <array>

#include "sources/rest/rest.h"
#include "sources/s3/request_checksums.h"
#include "sources/s3/s3_responses.h"
#include "sources/s3/s3_source.h"

namespace feedline {
namespace {

std::string upload_url(const Destination& to, const std::string& upload) {
  return format_text("{}?uploadId={}", object_url(to.key), percent_encode(upload));
}

std::string part_url(const Destination& to, const UploadPart& part) {
  return format_text("{}?partNumber={}&uploadId={}", object_url(to.key), part.number,
                     percent_encode(part.upload));
}

bool refuses_list_of_parts(const Result<std::string>& result) {
  constexpr std::array kCodes{"InvalidPart", "InvalidRequest", "MalformedXML"};
  return failed_as(result, ErrorKind::failed) &&
         std::ranges::any_of(kCodes, [&](const char* code) { return result.error().message.contains(code); });
}

}  // namespace

Result<std::string> S3Writer::put(const Destination& to, const Payload& bytes, const Cancel& cancel) {
  const auto send = [&](const Destination& destination) { return upload(destination, bytes, cancel); };
  return put_object(source_, to, send, cancel);
}

Result<std::string> S3Writer::upload(const Destination& to, const Payload& bytes, const Cancel& cancel) {
  const auto with_checksum = capabilities_.verifies_crc_of_put() ? with_crc32c : with_md5;
  const HttpRequest request = FL_TRY(with_checksum(
      {.method = "PUT", .url = object_url(to.key), .headers = to.metadata, .body = bytes}, cancel));
  const std::string generation =
      capabilities_.honours_condition_of_put(to) ? "" : FL_TRY(check_destination(to, cancel));
  std::string version = FL_TRY(parse_etag(FL_TRY(send_to(to, generation, request, cancel))));
  if (to.key.ends_with('/')) {
    return version;  // Some object stores treat a folder's key unlike others, so a probe would show nothing.
  }
  return checked_version(capabilities_.probe_after_put(to, bytes, std::move(version), cancel));
}

Result<std::string> S3Writer::copy(const Destination& to, const ReadRequest& original, const Cancel& cancel) {
  if (source_condition_of_copy_ != Support::yes) {
    FL_TRY(expect_version(source_, original.key, original.version, cancel));
  }
  const SendCopy send = [&](const std::string& version) -> Result<std::string> {
    const std::string generation = FL_TRY(check_destination(to, cancel));
    const HttpRequest request = copy_request(object_url(to.key), original.key, version);
    return parse_result_field(FL_TRY(send_to(to, generation, request, cancel)), "ETag");
  };
  return copy_version(original, source_condition_of_copy_, send, cancel);
}

Result<> S3Writer::remove(const std::string& key, const std::string& version, const Cancel& cancel) {
  const auto send = [&]() -> Result<> {
    const HttpRequest request{.method = "DELETE", .url = object_url(key)};
    if (version.empty() || key.ends_with('/')) {
      FL_TRY(source_.send(request, cancel));
      return {};
    }
    const Destination to{.key = key, .replaces = version};
    const std::string generation =
        source_.vendor() == S3Vendor::google ? FL_TRY(check_destination(to, cancel)) : "";
    FL_TRY(send_to(to, generation, request, cancel));
    return {};
  };
  return remove_version(source_, key, version, send, cancel);
}

Result<std::set<std::string>> S3Writer::remove_many(std::span<const Removal> objects, const Cancel& cancel) {
  std::vector<Removal> confirmed = FL_TRY(confirmed_by_listing(source_, objects, cancel));
  // XML can't hold most control characters.
  std::erase_if(confirmed, [](const Removal& object) {
    return std::ranges::any_of(object.key, [](unsigned char byte) { return byte < ' '; });
  });
  if (confirmed.empty()) {
    return {};
  }
  // Other object stores may refuse the whole request for an element that they don't know.
  const bool with_conditions = source_.vendor() == S3Vendor::amazon;
  const HttpRequest request =
      FL_TRY(with_md5({.method = "POST",
                       .url = "/?delete=",
                       .headers = {{"content-type", "application/xml"}},
                       .body = text_body(list_of_removals(confirmed, with_conditions))},
                      cancel));
  return parse_removed_keys(FL_TRY(source_.send(request, cancel)));
}

Result<std::string> S3Writer::begin_upload(const Destination& to, const Cancel& cancel) {
  const HttpRequest request{
      .method = "POST", .url = object_url(to.key) + "?uploads=", .headers = to.metadata};
  return parse_result_field(FL_TRY(source_.send(request, cancel)), "UploadId");
}

Result<std::string> S3Writer::put_part(const Destination& to, const UploadPart& part, const Payload& bytes,
                                       const Cancel& cancel) {
  const auto send = [&](const HttpRequest& checked) {
    return source_.send(checked, cancel).transform_error(missing_as_stale).and_then(parse_etag);
  };
  const HttpRequest request{.method = "PUT", .url = part_url(to, part), .body = bytes};
  if (FL_TRY(capabilities_.verifies_crc_of_part(request.url, cancel).transform_error(missing_as_stale))) {
    if (Result<std::string> tag = send(with_trailing_crc32c(request)); !failed_as(tag, ErrorKind::failed)) {
      return tag;
    }
    // If the object store takes the part in the older form, then the encoding was the cause.
    std::string tag = FL_TRY(with_md5(request, cancel).and_then(send));
    capabilities_.stop_crc_of_parts();
    return tag;
  }
  return with_md5(request, cancel).and_then(send);
}

Result<std::string> S3Writer::copy_part(const Destination& to, const UploadPart& part,
                                        const ReadRequest& original, const Cancel& cancel) {
  const SendCopy send = [&](const std::string& version) -> Result<std::string> {
    HttpRequest request = copy_request(part_url(to, part), original.key, version);
    if (original.length < original.size) {
      request.headers.emplace_back("x-amz-copy-source-range", byte_range(original));
    }
    return parse_result_field(FL_TRY(source_.send(request, cancel).transform_error(missing_as_stale)),
                              "ETag");
  };
  Result<std::string> tag = copy_version(original, source_condition_of_part_, send, cancel);
  if (failed_as(tag, ErrorKind::failed)) {
    tag.error().kind = ErrorKind::must_copy;  // Object stores that lack this request refuse it in many ways.
  }
  return tag;
}

Result<std::string> S3Writer::finish_upload(const Destination& to, const std::string& upload,
                                            const std::vector<std::string>& tags, std::uint64_t /*size*/,
                                            const Cancel& cancel) {
  const HttpRequest request = FL_TRY(with_md5({.method = "POST",
                                               .url = upload_url(to, upload),
                                               .headers = {{"content-type", "application/xml"}},
                                               .body = text_body(list_of_parts(tags))},
                                              cancel));
  const auto send = [&]() -> Result<std::string> {
    FL_TRY(check_destination(to, cancel));
    return parse_result_field(FL_TRY(send_to(to, "", request, cancel)), "ETag");
  };
  Result<std::string> version = send();
  if (refuses_list_of_parts(version)) {
    // Not every object store verifies this request's MD5, so the list may have been damaged.
    version = send();
  }
  if (refuses_list_of_parts(version) && capabilities_.stop_crc_of_parts()) {
    return fail(ErrorKind::stale, "the upload has to begin again without CRCs: {}", version.error().message);
  }
  return version;
}

Result<> S3Writer::abort_upload(const Destination& to, const std::string& upload, const Cancel& cancel) {
  // Without its ID, ours can't be told from an upload that another client has just begun. It holds no bytes.
  if (upload.empty()) {
    return {};
  }
  const HttpRequest request{.method = "DELETE", .url = upload_url(to, upload)};
  const Result<> aborted = source_.send(request, cancel).transform([](const HttpResponse&) {});
  return failed_as(aborted, ErrorKind::not_found) ? Result<>() : aborted;
}

Result<std::string> S3Writer::check_destination(const Destination& to, const Cancel& cancel) {
  const Result<HttpResponse> head = source_.send({.method = "HEAD", .url = object_url(to.key)}, cancel);
  std::string version;
  if (failed_as(head, ErrorKind::denied)) {
    // Credentials that may write and list need not be allowed to read.
    const ListPage page = FL_TRY(source_.list({.prefix = to.key}, cancel));
    const auto listed = std::ranges::find(page.objects, to.key, &ObjectInfo::key);
    version = listed == page.objects.end() ? "" : listed->version;
  } else if (!failed_as(head, ErrorKind::not_found)) {
    version = version_of(FL_TRY(head).header("etag"));
  }
  if (version != to.replaces) {
    return fail(ErrorKind::stale, "the object has changed");
  }
  return head ? std::string(head->header("x-goog-generation")) : "";
}

Result<HttpResponse> S3Writer::send_to(const Destination& to, const std::string& generation,
                                       const HttpRequest& request, const Cancel& cancel) {
  // Google ignores an ETag's condition on a write. It has its own, except on the end of an upload in parts.
  const bool by_generation = source_.vendor() == S3Vendor::google && request.method != "POST" &&
                             (to.replaces.empty() || !generation.empty());
  HttpRequest sent = request;
  sent.send_once = true;
  if (by_generation) {
    sent.headers.emplace_back("x-goog-if-generation-match", to.replaces.empty() ? "0" : generation);
  } else if (to.replaces.empty()) {
    sent.headers.emplace_back("if-none-match", "*");
  } else {
    sent.headers.emplace_back("if-match", quoted_tag(to.replaces));
  }
  Result<HttpResponse> response = source_.send(sent, cancel);
  // A gateway in front of Google may know only Amazon's signatures.
  const bool refuses_condition =
      by_generation ? failed_as(response, ErrorKind::failed) || failed_as(response, ErrorKind::denied)
                    : !response && response.error().message.contains(kNotImplemented);
  if (refuses_condition) {
    FL_TRY(check_destination(to, cancel));
    sent.headers = request.headers;
    response = source_.send(sent, cancel);
  }
  return std::move(response).transform_error(missing_as_stale);
}

Result<std::string> S3Writer::copy_version(const ReadRequest& original, std::atomic<Support>& honoured,
                                           const SendCopy& send, const Cancel& cancel) {
  if (source_.vendor() == S3Vendor::amazon) {
    honoured = Support::yes;
  }
  const Support known = honoured;
  if (known == Support::yes) {
    return send(original.version);
  }
  // The first copy is its own probe. An object store that ignores the condition simply makes the copy.
  const Result<std::string> first = send(known == Support::unknown ? kImpossibleVersion : original.version);
  if (known == Support::unknown && failed_as(first, ErrorKind::stale)) {
    // The destination may have been the cause, unless the right version makes the difference.
    std::string tag = FL_TRY(send(original.version));
    honoured = Support::yes;
    return tag;
  }
  std::string tag = FL_TRY(first);
  honoured = Support::no;
  if (tag != original.version) {
    FL_TRY(expect_version(source_, original.key, original.version, cancel));
  }
  return tag;
}

HttpRequest S3Writer::copy_request(std::string url, const std::string& key,
                                   const std::string& version) const {
  return {.method = "PUT",
          .url = std::move(url),
          .headers = {{"x-amz-copy-source", '/' + bucket_ + object_url(key)},
                      {"x-amz-copy-source-if-match", quoted_tag(version)}}};
}

}  // namespace feedline
