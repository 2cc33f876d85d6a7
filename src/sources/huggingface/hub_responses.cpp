#include "sources/huggingface/hub_responses.h"

#include "base/dates.h"
#include "base/lenient_json.h"
#include "net/url.h"
#include "sources/rest/rest.h"

namespace feedline::hub {
namespace {

/// The header reads: <URL>; rel="next", <URL>; rel="prev"
std::string next_link(std::string_view header) {
  for (const std::string_view link : split(header, '<')) {
    const std::size_t end = link.find('>');
    if (end != std::string_view::npos && link.substr(end).contains("next")) {
      return std::string(link.substr(0, end));
    }
  }
  return "";
}

}  // namespace

Result<ListPage> parse_tree(const HttpResponse& response, WallTime modified) {
  const Json entries = parse_json(response.body);
  if (!entries.is_array()) {
    return fail(ErrorKind::failed, "the answer is not a listing of the Hub. Check HF_ENDPOINT");
  }
  ListPage page{.next_token = next_link(response.header("link"))};
  for (const Json& entry : entries) {
    const std::string type = text_of(entry, "type");
    const Json& large = field_of(entry, "lfs");
    if (type == "file") {
      const std::string hash = text_of(large.is_object() ? large : entry, "oid");
      // A bucket's files have no hash of Git's, and have times of their own.
      const std::string time = text_of(entry, entry.contains("mtime") ? "mtime" : "uploadedAt");
      ObjectInfo object{.key = text_of(entry, "path"),
                        .version = hash.empty() ? text_of(entry, "xetHash") : hash,
                        .modified = parse_date(time, DateForm::iso).value_or(modified)};
      page.objects.push_back(FL_TRY(checked_object(std::move(object), text_of(entry, "size"))));
    } else if (type == "directory") {
      page.folders.push_back(text_of(entry, "path") + '/');
    }
  }
  return page;
}

void restrict_to(const ListRequest& request, ListPage& page) {
  std::erase_if(page.objects,
                [&](const ObjectInfo& object) { return !object.key.starts_with(request.prefix); });
  std::erase_if(page.folders, [&](const std::string& folder) {
    return request.recursive || folder == request.prefix || !folder.starts_with(request.prefix);
  });
}

ListPage parse_refs(std::string_view json, const std::string& prefix) {
  const Json document = parse_json(json);
  ListPage page;
  for (const char* kind : {"branches", "tags"}) {
    for (const Json& ref : field_of(document, kind)) {
      if (const std::string commit = text_of(ref, "targetCommit"); is_commit_id(commit)) {
        page.objects.push_back({.key = prefix + percent_encode(text_of(ref, "name")), .version = commit});
      }
    }
  }
  return page;
}

Result<Commit> parse_revision(std::string_view json) {
  const Json document = parse_json(json);
  if (!is_commit_id(text_of(document, "sha"))) {
    return fail(ErrorKind::failed, "the server doesn't name the revision's commit. Check HF_ENDPOINT");
  }
  return Commit{.id = text_of(document, "sha"),
                .time = parse_date(text_of(document, "lastModified"), DateForm::iso).value_or({})};
}

bool is_commit_id(std::string_view revision) {
  return revision.size() == kCommitDigits &&
         revision.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

std::string version_in(const HttpResponse& response) {
  std::string_view etag = response.header("x-linked-etag");
  if (etag.empty() && response.ok()) {
    etag = response.header("etag");
  }
  return version_of(etag.substr(etag.starts_with("W/") ? 2 : 0));
}

Error parse_error(const HttpResponse& response, bool had_token) {
  const std::string_view code = response.header("x-error-code");
  const char* with_token =
      had_token ? "check that HF_TOKEN is that account's" : "set HF_TOKEN or run `hf auth login`";
  if (code == "GatedRepo") {
    return {ErrorKind::denied,
            format_text("the repository is gated. Ask for access on its page, and {}", with_token)};
  }
  if (code == "RevisionNotFound") {
    return {ErrorKind::failed,
            "the repository has no such revision. Name a branch, a tag or a commit after the @"};
  }
  if (had_token && response.status == 401) {
    return {ErrorKind::denied,
            "the Hub refuses the token, which may have expired. Run `hf auth login`, or set a new HF_TOKEN"};
  }
  // The Hub doesn't tell a missing repository from a private one.
  if (code == "RepoNotFound" || response.status == 401) {
    return {ErrorKind::denied, format_text("there is no such repository, or it is private. Check the name (a "
                                           "dataset's starts with datasets/), and {}",
                                           had_token ? "HF_TOKEN" : with_token)};
  }
  const std::string message = quoted_message(response.header("x-error-message"));
  return with_retry_after(
      {kind_of_status(response.status), format_text("the Hub answers {} {}", response.status, message)},
      response);
}

}  // namespace feedline::hub
