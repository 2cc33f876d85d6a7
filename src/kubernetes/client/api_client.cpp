#include "kubernetes/client/api_client.h"

#include "base/dates.h"
#include "base/log.h"
#include "base/units.h"
#include "crypto/digest.h"
#include "crypto/hash.h"
#include "net/tcp.h"

namespace feedline::kubernetes {
namespace {

constexpr std::string_view kAccountFolder = "/var/run/secrets/kubernetes.io/serviceaccount";
constexpr ResourceType kEvents{"/api/v1", "events"};
constexpr Duration kApiTimeout = 30s;
constexpr std::chrono::seconds kWatchDuration = 5min;
constexpr unsigned kObjectsPerPage = 200;
constexpr unsigned kLogLines = 10'000;

std::string server_url_from(const Environment& environment) {
  const HostAndPort address{
      variable(environment, {"KUBERNETES_SERVICE_HOST"}),
      parse_number<std::uint16_t>(variable(environment, {"KUBERNETES_SERVICE_PORT"})).value_or(0)};
  return "https://" + address.text();
}

std::string path_of(ResourceType kind, const std::string& name_space) {
  return format_text("{}{}/{}", kind.root,
                     name_space.empty() ? "" : "/namespaces/" + percent_encode(name_space), kind.plural);
}

std::string path_of(ResourceType kind, const Json& object) {
  return path_of(kind, namespace_of(object)) + '/' + percent_encode(name_of(object));
}

std::string path_of(const ObjectSelector& selector) {
  return path_of(selector.type, selector.name_space) + "?labelSelector=" + percent_encode(selector.labels);
}

HttpHeaders accepting(const ObjectSelector& selector, std::string_view kind) {
  return {{"Accept", selector.metadata_only ? format_text("application/json;as={};g=meta.k8s.io;v=v1", kind)
                                            : "application/json"}};
}

/// `status` is what the API server sends in place of an object.
std::unexpected<Error> failure_of(const Json& status) {
  const std::map<std::string, ErrorKind> kinds{
      {"NotFound", ErrorKind::not_found},  {"AlreadyExists", ErrorKind::exists},
      {"Conflict", ErrorKind::stale},      {"Forbidden", ErrorKind::denied},
      {"Unauthorized", ErrorKind::denied}, {"Expired", ErrorKind::expired}};
  const auto kind = kinds.find(text_at(status, "reason"));
  return fail(kind != kinds.end() ? kind->second : ErrorKind::failed, "{}", text_at(status, "message"));
}

void ignore_body(const Json& /*body*/) {}

}  // namespace

ApiClient::ApiClient(const Environment& environment)
    : server_(server_url_from(environment)), http_({.ca_file = format_text("{}/ca.crt", kAccountFolder)}) {}

Result<Json> ApiClient::get(ResourceType kind, const std::string& name_space, const std::string& name) {
  return send({.url = path_of(kind, name_space) + '/' + percent_encode(name)}, cancel_after(kApiTimeout));
}

Result<std::vector<Json>> ApiClient::list(const ObjectSelector& selector) {
  return FL_TRY(list_with_version(selector)).objects;
}

Result<ApiClient::Listed> ApiClient::list_with_version(const ObjectSelector& selector) {
  Listed listed;
  for (std::string next;;) {
    const Json page = FL_TRY(send({.url = format_text("{}&limit={}&continue={}", path_of(selector),
                                                      kObjectsPerPage, percent_encode(next)),
                                   .headers = accepting(selector, "PartialObjectMetadataList")},
                                  cancel_after(kApiTimeout)));
    listed.objects.append_range(at(page, "items"));
    listed.version = version_of(page);
    next = text_at(page, "metadata", "continue");
    if (next.empty()) {
      return listed;
    }
  }
}

Result<> ApiClient::create(ResourceType kind, const std::string& name_space, const Json& object) {
  return write(kind, "POST", path_of(kind, name_space), object);
}

Result<> ApiClient::create_if_missing(ResourceType kind, const std::string& name_space, const Json& object) {
  const Result<> created = create(kind, name_space, object);
  return failed_as(created, ErrorKind::exists) ? Result<>() : created;
}

Result<csi::StringMap> ApiClient::read_secret(const std::string& name_space, const std::string& name) {
  csi::StringMap values;
  const Json secret = name.empty() ? Json() : FL_TRY(get(kSecrets, name_space, name));
  for (const auto& [key, value] : at(secret, "data").items()) {
    values[key] = from_base64(text_of(value));
  }
  return values;
}

Result<> ApiClient::patch(ResourceType kind, const Json& object, Json changes) {
  if (version_of(object) != 0) {
    changes["metadata"]["resourceVersion"] = at(object, "metadata", "resourceVersion");
  }
  return write(kind, "PATCH", path_of(kind, object), changes);
}

Result<> ApiClient::set_status(ResourceType kind, const Json& object, const Json& status) {
  if (at(object, "status") == status) {
    return {};
  }
  Json changed = object;
  changed["status"] = status;
  return write(kind, "PUT", path_of(kind, object) + "/status", changed);
}

Result<> ApiClient::remove(ResourceType kind, const Json& object, Deletion deletion) {
  const Json options{{"gracePeriodSeconds", 0},
                     {"propagationPolicy", deletion == Deletion::at_once ? "Background" : "Foreground"},
                     {"preconditions", {{"uid", at(object, "metadata", "uid")}}}};
  const Result<> removed = write(kind, "DELETE", path_of(kind, object), options);
  return failed_as(removed, ErrorKind::not_found) ? Result<>() : removed;
}

Result<> ApiClient::watch(const ObjectSelector& selector, std::uint64_t version,
                          const std::function<void(const std::string&, Json)>& on_event,
                          const Cancel& cancel) {
  std::string unread;
  const auto on_text = [&](const HttpResponse&, std::string_view text) -> Result<> {
    unread += text;
    for (std::size_t end = 0; (end = unread.find('\n')) != std::string::npos; unread.erase(0, end + 1)) {
      const Json event = parse_json(std::string_view(unread).substr(0, end));
      if (!event.is_object() || text_at(event, "type") == "ERROR") {
        return failure_of(at(event, "object"));
      }
      on_event(text_at(event, "type"), at(event, "object"));
    }
    return {};
  };
  const Cancel is_overdue = cancel_after(kWatchDuration + kApiTimeout);
  return send(
             {.url = format_text("{}&watch=1&allowWatchBookmarks=1&resourceVersion={}&timeoutSeconds={}",
                                 path_of(selector), version, kWatchDuration.count()),
              .headers = accepting(selector, "PartialObjectMetadata")},
             [&] { return cancel() || is_overdue(); }, on_text)
      .transform(ignore_body);
}

std::uint64_t ApiClient::last_written(ResourceType kind) {
  const MutexLock lock(mutex_);
  return last_written_[kind.plural];
}

Result<> ApiClient::follow_log(const Json& pod, const std::string& container,
                               const std::function<void(std::string_view)>& on_text, const Cancel& cancel) {
  return send({.url = format_text("{}/log?follow=1&tailLines={}&container={}", path_of(kPods, pod), kLogLines,
                                  percent_encode(container))},
              cancel,
              [&](const HttpResponse&, std::string_view text) {
                on_text(text);
                return Result<>();
              })
      .transform(ignore_body);
}

/// The event's name is a hash of its content, so a repeated warning is stored once.
void ApiClient::post_warning(const Json& object, Json type, const std::string& reason,
                             const std::string& message) {
  const std::string uid = text_at(object, "metadata", "uid");
  const std::string now = format_date(WallClock::now(), DateForm::iso);
  type.update({{"name", name_of(object)}, {"namespace", namespace_of(object)}, {"uid", uid}});
  const Result<> created =
      create(kEvents, namespace_of(object).empty() ? "default" : namespace_of(object),
             {{"metadata", {{"name", format_text("feedline.{:016x}", hash64(uid + message))}}},
              {"involvedObject", type},
              {"type", "Warning"},
              {"reason", reason},
              {"message", message},
              {"source", {{"component", "feedline"}}},
              {"firstTimestamp", now},
              {"lastTimestamp", now}});
  if (!failed_as(created, ErrorKind::exists)) {
    log::warning("{}/{}: {}", namespace_of(object), name_of(object), message);
  }
}

Result<> ApiClient::write(ResourceType kind, const std::string& method, const std::string& path,
                          const Json& body) {
  const std::string text = body.dump(-1, ' ', false, Json::error_handler_t::replace);
  const Json written = FL_TRY(send(
      {.method = method,
       .url = path,
       .headers = {{"Content-Type", method == "PATCH" ? "application/merge-patch+json" : "application/json"}},
       .body = payload_of(text)},
      cancel_after(kApiTimeout)));
  const MutexLock lock(mutex_);
  last_written_[kind.plural] = std::max(last_written_[kind.plural], version_of(written));
  return {};
}

Result<Json> ApiClient::send(HttpRequest request, const Cancel& cancel, const HttpClient::BodySink& sink) {
  // Read the token every time, since the kubelet renews it.
  const std::string token = FL_TRY(read_file(format_text("{}/token", kAccountFolder), kMiB));
  request.url.insert(0, server_);
  request.headers.emplace_back("Authorization", format_text("Bearer {}", trim(token)));
  const HttpResponse response =
      FL_TRY(http_.send(request, cancel, sink).transform_error(with_context("the API server")));
  Json parsed = parse_json(response.body);
  if (!response.ok()) {
    return parsed.is_object() ? failure_of(parsed)
                              : fail(response.status == 404 ? ErrorKind::not_found : ErrorKind::failed,
                                     "the API server answers {}", response.status);
  }
  return parsed;
}

}  // namespace feedline::kubernetes
