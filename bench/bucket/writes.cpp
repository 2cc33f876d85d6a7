#include "writes.h"

#include <algorithm>

#include "base/units.h"
#include "checksums.h"
#include "crypto/hash.h"

namespace feedline::bucket {
namespace {

constexpr std::uint64_t kMinPartBytes = 5 * kMiB;

Answer refusal(int status, const char* code) {
  return {.status = status, .text = code};
}

std::string metadata_of(const Request& request) {
  std::string lines;
  for (const auto& [name, value] : request.headers) {
    lines += name.starts_with("x-amz-meta-") || name == "content-type"
                 ? format_text("{}: {}\r\n", name, value)
                 : "";
  }
  return lines;
}

/// Has the ETag wherever a client may look for it.
Answer tagged(Request& request, const Stored& stored) {
  const bool copied = !request.headers["x-amz-copy-source"].empty();
  const char* copy_result = request.query.contains("uploadId") ? "CopyPartResult" : "CopyObjectResult";
  const std::string xml = format_text("<{0}><ETag>&quot;{1}&quot;</ETag></{0}>",
                                      copied ? copy_result : "CompleteMultipartUploadResult", stored.etag);
  return {.text = copied || request.method == "POST" ? xml : "",
          .headers = format_text("ETag: \"{}\"\r\n", stored.etag)};
}

}  // namespace

bool Writes::handles(const Request& request) {
  return (request.method != "GET" && request.method != "HEAD") || request.query.contains("uploads") ||
         request.query.contains("uploadId");
}

Answer Writes::apply(Request& request) {
  std::string joined_chunks;
  if (!decode_chunks(request, joined_chunks)) {
    return refusal(400, "IncompleteBody");
  }
  // Like MinIO, it refuses a PUT for its condition before it looks at the body.
  if (request.method == "PUT" && !request.query.contains("uploadId")) {
    if (const std::optional<Answer> unmet = check_condition(request)) {
      return *unmet;
    }
  }
  if (!matches_checksums(request)) {
    return refusal(400, "BadDigest");
  }
  const std::expected<Stored, Answer> content = request.method == "PUT" ? content_of(request) : Stored();
  if (!content) {
    return content.error();
  }
  const std::scoped_lock lock(mutex_);
  if (request.query.contains("uploadId")) {
    return apply_to_upload(request, *content);
  }
  if (request.query.contains("uploads") && request.method == "GET") {
    return list_uploads(request);
  }
  if (request.query.contains("uploads")) {
    uploads_[std::to_string(++last_upload_)] = {.path = request.path, .metadata = metadata_of(request)};
    return {.text = format_text(
                "<InitiateMultipartUploadResult><UploadId>{}</UploadId></InitiateMultipartUploadResult>",
                last_upload_)};
  }
  if (request.method == "POST") {
    return refusal(501, "NotImplemented");
  }
  const bool of_bucket = request.path.find('/') >= request.path.size() - 1;
  return of_bucket ? Answer()
                   : change(request, request.method == "PUT" ? std::optional(*content) : std::nullopt);
}

std::string Writes::history() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(history_, {});
}

std::size_t Writes::open_uploads() {
  const std::scoped_lock lock(mutex_);
  return std::ranges::count_if(uploads_, [](const auto& upload) { return !upload.second.parts.empty(); });
}

std::expected<Stored, Answer> Writes::content_of(Request& request) {
  const std::string source = form_decode(request.headers["x-amz-copy-source"]);
  std::optional<Stored> content = source.empty()
                                      ? in_memory(request.body)
                                      : objects_.find(source.substr(source.starts_with('/') ? 1 : 0));
  if (!content) {
    return std::unexpected(refusal(404, "NoSuchKey"));
  }
  if (const std::string& wanted = request.headers["x-amz-copy-source-if-match"];
      !wanted.empty() && trim(wanted, "\"") != content->etag) {
    return std::unexpected(refusal(412, "PreconditionFailed"));
  }
  const std::string& range = request.headers["x-amz-copy-source-range"];
  if (const std::vector<std::string_view> ends = split(trim(range, "bytes="), '-'); ends.size() == 2) {
    const std::uint64_t first = parse_number<std::uint64_t>(ends[0]).value();
    const std::uint64_t size = parse_number<std::uint64_t>(ends[1]).value() + 1 - first;
    content = {.etag = format_text("{:032x}", hash64(content->etag + range)),
               .size = size,
               .pieces = content->range(first, size)};
  }
  if (source.empty() || request.headers["x-amz-metadata-directive"] == "REPLACE") {
    content->metadata = metadata_of(request);
  }
  return *content;
}

Answer Writes::apply_to_upload(Request& request, const Stored& content) {
  const auto upload = uploads_.find(request.query["uploadId"]);
  if (upload == uploads_.end() || upload->second.path != request.path) {
    return refusal(404, "NoSuchUpload");
  }
  if (request.method == "PUT") {
    return tagged(
        request, upload->second.parts[parse_number<unsigned>(request.query["partNumber"]).value()] = content);
  }
  if (request.method == "GET") {
    return {.text = format_text("<ListPartsResult>{}</ListPartsResult>",
                                upload->second.parts.empty() ? "" : "<Part></Part>")};
  }
  Answer answer = request.method == "POST" ? complete(request, upload->second) : Answer{.status = 204};
  if (answer.status < 300) {
    uploads_.erase(upload);
  }
  return answer;
}

Answer Writes::list_uploads(Request& request) const {
  const std::string bucket = request.path.substr(0, request.path.find('/')) + '/';
  std::string xml;
  for (const auto& [id, upload] : uploads_) {
    if (upload.path.starts_with(bucket + request.query["prefix"])) {
      xml += format_text("<Upload><Key>{}</Key><UploadId>{}</UploadId></Upload>",
                         xml_text(upload.path.substr(bucket.size())), id);
    }
  }
  return {.text = format_text("<ListMultipartUploadsResult>{}</ListMultipartUploadsResult>", xml)};
}

Answer Writes::complete(Request& request, const Upload& upload) {
  Stored whole{.metadata = upload.metadata};
  std::string tags;
  unsigned count = 0;
  bool after_a_small_one = false;
  for (const std::string_view element : split(request.body, '<')) {
    if (!element.starts_with("PartNumber>")) {
      continue;
    }
    const auto part =
        upload.parts.find(parse_number<unsigned>(element.substr(element.find('>') + 1)).value());
    if (part == upload.parts.end() || !request.body.contains(part->second.etag)) {
      return refusal(400, "InvalidPart");
    }
    if (std::exchange(after_a_small_one, part->second.size < kMinPartBytes)) {
      return refusal(400, "EntityTooSmall");
    }
    whole.pieces.append_range(part->second.range(0, part->second.size));
    whole.size += part->second.size;
    tags += part->second.etag;
    ++count;
  }
  whole.etag = format_text("{:032x}-{}", hash64(tags), count);
  return change(request, whole);
}

std::optional<Answer> Writes::check_condition(Request& request) {
  const std::optional<Stored> current = objects_.find(request.path);
  const std::string_view wanted = trim(request.headers["if-match"], "\"");
  if (!wanted.empty() && !current) {
    return refusal(404, "NoSuchKey");
  }
  if (current && (request.headers["if-none-match"] == "*" || (!wanted.empty() && wanted != current->etag))) {
    return refusal(412, "PreconditionFailed");
  }
  return std::nullopt;
}

Answer Writes::change(Request& request, const std::optional<Stored>& content) {
  if (const std::optional<Answer> unmet = check_condition(request)) {
    return *unmet;
  }
  history_ += format_text("{}{} {}\n", content ? '+' : '-', percent_encode(request.path, "/"),
                          content ? content->size : 0);
  if (!content) {
    objects_.erase(request.path);
    return {.status = 204};
  }
  objects_.put(request.path, *content);
  return tagged(request, *content);
}

}  // namespace feedline::bucket
