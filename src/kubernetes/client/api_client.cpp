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

ErrorKind error_kind_for(const std::string& reason) {
  if (reason == "NotFound" || reason == "AlreadyExists") {
    return reason == "NotFound" ? ErrorKind::not_found : ErrorKind::exists;
  }
  return reason == "Conflict" ? ErrorKind::stale : ErrorKind::failed;
}

void ignore_body(const Json& /*body*/) {}

}  // namespace

ApiClient::ApiClient(const Environment& environment)
    : server_(server_url_from(environment)), http_({.ca_file = format_text("{}/ca.crt", kAccountFolder)}) {}

Result<Json> ApiClient::get(ResourceType kind, const std::string& name_space, const std::string& name) {
  return send("GET", path_of(kind, name_space) + '/' + percent_encode(name));
}

Result<std::vector<Json>> ApiClient::list(const ObjectSelector& selector) {
  std::vector<Json> objects;
  for (std::string next;;) {
    const Json page = FL_TRY(send("GET", format_text("{}&limit={}&continue={}", path_of(selector),
                                                     kObjectsPerPage, percent_encode(next))));
    objects.insert(objects.end(), at(page, "items").begin(), at(page, "items").end());
    next = text_at(page, "metadata", "continue");
    if (next.empty()) {
      return objects;
    }
  }
}

Result<> ApiClient::create(ResourceType kind, const std::string& name_space, const Json& object) {
  return send("POST", path_of(kind, name_space), object).transform(ignore_body);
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
  changes["metadata"]["resourceVersion"] = at(object, "metadata", "resourceVersion");
  return send("PATCH", path_of(kind, object), changes).transform(ignore_body);
}

Result<> ApiClient::set_status(ResourceType kind, const Json& object, const Json& status) {
  if (at(object, "status") == status) {
    return {};
  }
  Json changed = object;
  changed["status"] = status;
  return send("PUT", path_of(kind, object) + "/status", changed).transform(ignore_body);
}

Result<> ApiClient::remove(ResourceType kind, const Json& object) {
  const Json options{{"gracePeriodSeconds", 0}, {"preconditions", {{"uid", at(object, "metadata", "uid")}}}};
  const Result<> removed = send("DELETE", path_of(kind, object), options).transform(ignore_body);
  return failed_as(removed, ErrorKind::not_found) ? Result<>() : removed;
}

Result<> ApiClient::watch(const ObjectSelector& selector, const std::function<void()>& on_change,
                          const Cancel& cancel) {
  const Cancel is_overdue = cancel_after(kWatchDuration + kApiTimeout);
  const auto on_event = [&](const HttpResponse&, std::string_view) {
    on_change();
    return Result<>();
  };
  return send(
             {.url = format_text("{}&watch=1&timeoutSeconds={}", path_of(selector), kWatchDuration.count())},
             [&] { return cancel() || is_overdue(); }, on_event)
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

Result<Json> ApiClient::send(const std::string& method, const std::string& path, const Json& body) {
  const std::string text = body.is_null() ? "" : body.dump(-1, ' ', false, Json::error_handler_t::replace);
  return send(
      {.method = method,
       .url = path,
       .headers = {{"Content-Type", method == "PATCH" ? "application/merge-patch+json" : "application/json"}},
       .body = payload_of(text)},
      cancel_after(kApiTimeout), {});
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
    return fail(error_kind_for(text_at(parsed, "reason")), "{}",
                parsed.is_object() ? text_at(parsed, "message")
                                   : format_text("the API server answers {}", response.status));
  }
  return parsed;
}

}  // namespace feedline::kubernetes
