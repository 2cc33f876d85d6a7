#include "cluster/etcd/etcd_client.h"

#include "base/lenient_json.h"
#include "crypto/digest.h"
#include "sources/rest/rest.h"

namespace feedline::cluster {
namespace {

/// Long enough for a leader election, which takes about a second.
constexpr Duration kEtcdRequestTimeout = 2s;

/// The gateway of etcd before 3.4.20 refuses a response of more than 4 MiB. Such a page is halved.
constexpr std::int64_t kKeysPerPage = 1024;

/// The gateway writes 64-bit numbers as strings, and leaves out those that are 0.
std::int64_t number_in(const Json& object, const char* name) {
  return parse_number<std::int64_t>(text_of(object, name)).value_or(0);
}

Json keys_starting_with(std::string prefix) {
  Json keys{{"key", to_base64(prefix)}};
  ++prefix.back();
  keys["range_end"] = to_base64(prefix);
  return keys;
}

Json put_request(const std::string& key, std::string_view value, LeaseId lease) {
  return {{"key", to_base64(key)}, {"value", to_base64(value)}, {"lease", std::to_string(lease)}};
}

KeyValue key_value_of(const Json& pair, std::size_t root_bytes) {
  const std::string key = from_base64(text_of(pair, "key"));
  return {.key = key.substr(std::min(root_bytes, key.size())),
          .value = from_base64(text_of(pair, "value")),
          .revision = number_in(pair, "mod_revision")};
}

/// The body of a successful response, or else the error that it reports. A streaming call nests its error in
/// an object, and a proxy's errors are not JSON.
Result<std::string> body_of(HttpResponse response) {
  const Json json =
      parse_json(response.ok() && !response.body.starts_with("{\"error\"") ? "" : response.body);
  if (response.ok() && json.is_null()) {
    return std::move(response.body);
  }
  const Json& wrapped = field_of(json, "error");
  const std::string message =
      json.is_null() ? response.body : text_of(wrapped.is_object() ? wrapped : json, "message");
  ErrorKind kind = response.ok() ? ErrorKind::unavailable : kind_of_status(response.status);
  if (message.contains("invalid auth token") || message.contains("revision of auth store is old")) {
    kind = ErrorKind::expired;
  } else if (kind == ErrorKind::not_found && !message.contains("lease")) {
    kind = ErrorKind::failed;
  }
  return fail(kind, "it answers {}{}", quoted_message(trim(message)),
              message.contains("user name") || message.contains("authentication failed")
                  ? ". Set ETCDCTL_USER=NAME:PASSWORD"
                  : "");
}

}  // namespace

EtcdClient::EtcdClient(EtcdAddress address)
    : address_(std::move(address)),
      root_(format_text("/feedline/{}/", address_.name)),
      http_({.ca_file = address_.ca_file,
             .certificate_file = address_.certificate_file,
             .key_file = address_.key_file}) {}

Result<LeaseId> EtcdClient::grant_lease(Duration ttl, const Cancel& cancel) {
  const Json request{{"TTL", std::chrono::ceil<std::chrono::seconds>(ttl).count()}};
  return number_in(parse_json(FL_TRY(post("lease/grant", request.dump(), cancel))), "ID");
}

Result<Duration> EtcdClient::renew_lease(LeaseId lease, const Cancel& cancel) {
  const Json json =
      parse_json(FL_TRY(post("lease/keepalive", Json{{"ID", std::to_string(lease)}}.dump(), cancel)));
  if (!json.contains("result")) {
    return fail(ErrorKind::unavailable, "etcd: it does not renew the lease");
  }
  return std::chrono::seconds(number_in(field_of(json, "result"), "TTL"));
}

Result<EtcdClient::RangeResponse> EtcdClient::read_prefix(const std::string& prefix, const Cancel& cancel) {
  Json request = keys_starting_with(root_ + prefix);
  RangeResponse range;
  for (std::int64_t limit = kKeysPerPage;;) {
    request["limit"] = std::to_string(limit);
    const Result<std::string> response = post("kv/range", request.dump(), cancel);
    if (!response && response.error().message.contains("larger than max") && limit > 1) {
      limit /= 2;
      continue;
    }
    const Json json = parse_json(FL_TRY(response));
    range.revision = range.revision != 0 ? range.revision : number_in(field_of(json, "header"), "revision");
    if (range.revision == 0) {
      return fail(ErrorKind::failed, "etcd: what answers there is not etcd 3.4 or later");
    }
    for (const Json& pair : field_of(json, "kvs")) {
      range.pairs.push_back(key_value_of(pair, root_.size()));
    }
    if (field_of(json, "more") != true || range.pairs.empty()) {
      return range;
    }
    request["key"] = to_base64(root_ + range.pairs.back().key + '\0');
    request["revision"] = std::to_string(range.revision);
  }
}

Result<> EtcdClient::put(const std::string& key, std::string_view value, LeaseId lease,
                         const Cancel& cancel) {
  return post("kv/put", put_request(root_ + key, value, lease).dump(), cancel)
      .transform([](const std::string&) {});
}

Result<bool> EtcdClient::put_unless_changed(const std::vector<std::string>& prefixes, Revision seen,
                                            const std::vector<KeyValue>& pairs, LeaseId lease,
                                            const Cancel& cancel) {
  Json request;
  for (const std::string& prefix : prefixes) {
    Json is_unchanged = keys_starting_with(root_ + prefix);
    is_unchanged.update({{"target", "MOD"}, {"result", "LESS"}, {"mod_revision", std::to_string(seen + 1)}});
    request["compare"].push_back(is_unchanged);
  }
  for (const KeyValue& pair : pairs) {
    request["success"].push_back(
        {{"request_put", put_request(root_ + pair.key, pair.value.value_or(""), lease)}});
  }
  return field_of(parse_json(FL_TRY(post("kv/txn", request.dump(), cancel))), "succeeded") == true;
}

Result<> EtcdClient::erase(const std::string& key, const Cancel& cancel) {
  return post("kv/deleterange", Json{{"key", to_base64(root_ + key)}}.dump(), cancel)
      .transform([](const std::string&) {});
}

Result<> EtcdClient::watch(const std::string& prefix, Revision seen,
                           const std::function<void(std::vector<KeyValue>)>& on_changes,
                           const Cancel& cancel) {
  Json create = keys_starting_with(root_ + prefix);
  create["start_revision"] = std::to_string(seen + 1);
  std::string unread;
  const auto parse_line = [&](std::string_view line) -> Result<> {
    const Json json = parse_json(line);
    const Json& result = field_of(json, "result");
    if (!result.is_object() || field_of(result, "canceled") == true) {
      return fail(ErrorKind::unavailable, "it has ended the watch");
    }
    std::vector<KeyValue> pairs;
    for (const Json& event : field_of(result, "events")) {
      pairs.push_back(key_value_of(field_of(event, "kv"), root_.size()));
      if (text_of(event, "type") == "DELETE") {
        pairs.back().value.reset();
      }
    }
    on_changes(std::move(pairs));
    return {};
  };
  const HttpClient::BodySink sink = [&](const HttpResponse&, std::string_view piece) -> Result<> {
    unread += piece;
    for (std::size_t end = 0; piece.contains('\n') && (end = unread.find('\n')) != std::string::npos;
         unread.erase(0, end + 1)) {
      FL_TRY(parse_line(std::string_view(unread).substr(0, end)));
    }
    return {};
  };
  FL_TRY(post_to(address_.urls[failures_ % address_.urls.size()], "watch",
                 Json{{"create_request", create}}.dump(), cancel, sink));
  return fail(ErrorKind::unavailable, "it has ended the watch");
}

Result<std::string> EtcdClient::post(std::string_view path, const std::string& body, const Cancel& cancel) {
  for (std::size_t tried = 1;; ++tried) {
    std::size_t failures_before = failures_;
    const std::string& url = address_.urls[failures_before % address_.urls.size()];
    const Cancel timed_out = cancel_after(kEtcdRequestTimeout);
    const Cancel stop = [&] { return timed_out() || cancel(); };
    Result<std::string> response = post_to(url, path, body, stop);
    if (failed_as(response, ErrorKind::expired)) {
      response = post_to(url, path, body, stop);
    }
    if (response || cancel()) {
      return response;
    }
    if (failed_as(response, ErrorKind::cancelled)) {
      response = fail(ErrorKind::unavailable, "it does not answer");
    }
    if (is_outage(response.error())) {
      failures_.compare_exchange_strong(failures_before, failures_before + 1);
    }
    if (!is_outage(response.error()) || tried >= address_.urls.size()) {
      return response.transform_error(with_context("etcd at " + url));
    }
  }
}

Result<std::string> EtcdClient::post_to(const std::string& url, std::string_view path,
                                        const std::string& body, const Cancel& cancel,
                                        const HttpClient::BodySink& sink) {
  // With this header, an etcd that has no leader refuses at once, and ends its watches.
  HttpRequest request{.method = "POST",
                      .url = format_text("{}/v3/{}", url, path),
                      .headers = {{"grpc-metadata-hasleader", "true"}},
                      .body = payload_of(body)};
  if (const std::string token = FL_TRY(token_for(url, cancel)); !token.empty()) {
    request.headers.emplace_back("authorization", token);
  }
  Result<std::string> response = http_.send(request, cancel, sink).and_then(body_of);
  if (failed_as(response, ErrorKind::expired)) {
    const MutexLock lock(mutex_);
    token_.clear();
  }
  return response;
}

Result<std::string> EtcdClient::token_for(const std::string& url, const Cancel& cancel) {
  if (const MutexLock lock(mutex_); address_.user.empty() || !token_.empty()) {
    return token_;
  }
  const std::string login = Json{{"name", address_.user}, {"password", address_.password}}.dump(
      -1, ' ', false, Json::error_handler_t::replace);
  const Result<std::string> response =
      http_.send({.method = "POST", .url = url + "/v3/auth/authenticate", .body = payload_of(login)}, cancel)
          .and_then(body_of);
  if (!response && response.error().message.contains("authentication is not enabled")) {
    return "";
  }
  const std::string token = text_of(parse_json(FL_TRY(response)), "token");
  const MutexLock lock(mutex_);
  return token_ = token;
}

}  // namespace feedline::cluster
