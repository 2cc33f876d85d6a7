#include "net/http_client.h"

#include <curl/curl.h>
#include <openssl/ssl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <optional>

#include "base/units.h"
#include "net/egress_guard.h"
#include "net/tenant.h"

namespace feedline {
namespace {

/// On an overloaded machine thousands of requests wait, and their polling must not add to the load.
constexpr Duration kLongWait = 500ms;
constexpr Duration kCancelPollOfLongWait = 4 * kCancelPoll;

/// A page of 1,000 keys of 1,024 escaped bytes each is about 3 MiB.
constexpr std::size_t kMaxBufferedBody = 16 * kMiB;

/// Takes a typical image in one read, and stays in the processor's cache until it is copied on.
constexpr long kReceiveBuffer = 128 * kKiB;

/// Also small enough to stay in the processor's cache.
constexpr long kSendBuffer = 256 * kKiB;
/// S3 closes a connection after about 20 s of silence.
constexpr Duration kIdleTimeout = 20s;

/// A transfer has several sockets only while it resolves a name, or tries a host's addresses side by side.
constexpr std::size_t kMaxSockets = 16;

template <auto Release>
struct ReleaseWith {
  void operator()(auto* handle) const { Release(handle); }
};

struct CurlTransfer {
  const HttpClient::BodySink& sink;
  const Payload& body;
  const std::string& url;
  const EgressGuard* guard = nullptr;  // Null unless a tenant connects directly.
  bool send_once = false;
  bool begun = false;
  std::uint64_t sent = 0;
  HttpResponse response;
  std::optional<Error> error;
  std::optional<Error> guard_error;  // Reported only if the guard let no other address of the host through.
  bool has_opened_socket = false;
};

std::size_t on_header(const char* data, std::size_t /*unit*/, std::size_t size, CurlTransfer* transfer) {
  const std::string_view line(data, size);
  HttpResponse& response = transfer->response;
  if (line.starts_with("HTTP/")) {
    response.status = parse_number<int>(line.substr(line.find(' ') + 1, 3)).value_or(0);
    response.headers.clear();
  } else if (const std::size_t colon = line.find(':'); colon != std::string_view::npos) {
    response.headers.emplace_back(lower_case(line.substr(0, colon)), trim(line.substr(colon + 1)));
  }
  return size;
}

std::size_t on_body(const char* data, std::size_t /*unit*/, std::size_t size, CurlTransfer* transfer) {
  HttpResponse& response = transfer->response;
  Result<> taken;
  if (transfer->sink && response.ok()) {
    taken = transfer->sink(response, {data, size});
  } else if (response.body.append(data, size).size() > kMaxBufferedBody) {
    taken = fail(ErrorKind::too_large, "the answer is larger than the limit of {}",
                 format_size(kMaxBufferedBody));
  }
  if (!taken) {
    transfer->error = std::move(taken).error();
    return CURL_WRITEFUNC_ERROR;
  }
  return size;
}

std::size_t on_send(char* data, std::size_t /*unit*/, std::size_t size, CurlTransfer* transfer) {
  size = std::min(size, transfer->body.size - transfer->sent);
  if (Result<> filled = size > 0 ? transfer->body.read(transfer->sent, {data, size}) : Result<>(); !filled) {
    transfer->error = std::move(filled).error();
    return CURL_READFUNC_ABORT;
  }
  transfer->sent += size;
  return size;
}

/// libcurl starts again by itself when a connection turns out to have been closed.
int on_rewind(CurlTransfer* transfer, curl_off_t offset, int /*origin*/) {
  transfer->sent = offset;
  return CURL_SEEKFUNC_OK;
}

/// libcurl calls this each time that it is about to send the request.
int on_begin(CurlTransfer* transfer, char* /*peer*/, char* /*own*/, int /*peer_port*/, int /*own_port*/) {
  if (std::exchange(transfer->begun, true) && transfer->send_once) {
    transfer->error = Error{ErrorKind::unavailable, "the connection was closed with no answer"};
    return CURL_PREREQFUNC_ABORT;
  }
  return CURL_PREREQFUNC_OK;
}

/// Opens a tenant's socket. The guard checks the resolved address, so no DNS name can get around it.
curl_socket_t open_for_tenant(CurlTransfer* transfer, curlsocktype /*purpose*/, curl_sockaddr* address) {
  if (transfer->guard != nullptr) {
    Result<> allowed = RemoteHost::of(transfer->url).and_then([&](const RemoteHost& remote) {
      return transfer->guard->check(remote, IpNetwork(address->addr));
    });
    if (!allowed) {
      transfer->guard_error = std::move(allowed).error();
      return CURL_SOCKET_BAD;
    }
  }
  transfer->has_opened_socket = true;
  return ::socket(address->family, address->socktype | SOCK_CLOEXEC, address->protocol);
}

ErrorKind kind_of_curl_error(CURLcode code) {
  const bool is_permanent = code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE ||
                            code == CURLE_URL_MALFORMAT || code == CURLE_UNSUPPORTED_PROTOCOL;
  return is_permanent ? ErrorKind::failed : ErrorKind::unavailable;
}

}  // namespace

std::string host_ca_file() {
  constexpr std::array kBundles{"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
                                "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"};
  const auto* found =
      std::ranges::find_if(kBundles, [](const char* path) { return ::access(path, R_OK) == 0; });
  return found == kBundles.end() ? X509_get_default_cert_file() : *found;
}

/// What all connections of a client share, above all the certificates. By default libcurl would parse and
/// hold the whole CA bundle once for each of hundreds of connections.
class HttpClient::SharedConfig {
 public:
  explicit SharedConfig(Options options)
      : options_(std::move(options)), no_proxy_(variable(options_.environment, {"no_proxy", "NO_PROXY"})) {
    if (!tenant_in(options_.environment).empty()) {
      guard_ = EgressGuard::from(current_environment());
    }
  }

  void configure(CURL* easy) {
    curl_easy_setopt(easy, CURLOPT_CAINFO, nullptr);
    curl_easy_setopt(easy, CURLOPT_CAPATH, nullptr);
    curl_easy_setopt(easy, CURLOPT_SSL_CTX_FUNCTION, &SharedConfig::on_tls_context);
    curl_easy_setopt(easy, CURLOPT_SSL_CTX_DATA, this);
    // The guard has to know which requests take the proxy, so for a tenant `route_for` alone decides that.
    curl_easy_setopt(easy, CURLOPT_NOPROXY, guard_ ? "" : no_proxy_.c_str());
    if (guard_) {
      curl_easy_setopt(easy, CURLOPT_OPENSOCKETFUNCTION, &open_for_tenant);
    }
    if (!options_.certificate_file.empty()) {
      curl_easy_setopt(easy, CURLOPT_SSLCERT, options_.certificate_file.c_str());
      curl_easy_setopt(easy, CURLOPT_SSLKEY, options_.key_file.c_str());
    }
  }

  struct Route {
    std::string proxy;                   // Empty for none. A tenant's proxy is the administrator's choice.
    const EgressGuard* guard = nullptr;  // If not null, it has to check each address.
  };

  /// `approved` is the last host that the guard let through a proxy. It saves a lookup for each
  /// request.
  Result<Route> route_for(const std::string& url, RemoteHost& approved) const {
    std::string proxy = url.starts_with("https")
                            ? variable(options_.environment, {"https_proxy", "HTTPS_PROXY"})
                            : variable(options_.environment, {"http_proxy", "HTTP_PROXY"});
    if (!guard_) {
      return Route{.proxy = std::move(proxy)};
    }
    if (!*guard_) {
      return std::unexpected(guard_->error());
    }
    const EgressGuard& guard = **guard_;
    const RemoteHost remote = proxy.empty() ? RemoteHost() : FL_TRY(RemoteHost::of(url));
    if (proxy.empty() || remote.is_listed_in(no_proxy_)) {
      return Route{.guard = &guard};
    }
    FL_TRY(remote == approved ? Result<>() : guard.check_proxied(remote));
    approved = remote;
    return Route{.proxy = std::move(proxy)};
  }

 private:
  static CURLcode on_tls_context(CURL* /*easy*/, void* context, void* shared) {
    X509_STORE* certificates = static_cast<SharedConfig*>(shared)->certificates();
    if (certificates == nullptr) {
      return CURLE_SSL_CACERT_BADFILE;
    }
    SSL_CTX_set1_verify_cert_store(static_cast<SSL_CTX*>(context), certificates);
    return CURLE_OK;
  }

  X509_STORE* certificates() {
    std::call_once(loaded_, [this] {
      const std::string path = options_.ca_file.empty() ? host_ca_file() : options_.ca_file;
      certificates_.reset(X509_STORE_new());
      X509_STORE_set_flags(certificates_.get(), X509_V_FLAG_PARTIAL_CHAIN);
      if (X509_STORE_load_file(certificates_.get(), path.c_str()) != 1 ||
          (!options_.extra_ca_file.empty() &&
           X509_STORE_load_file(certificates_.get(), options_.extra_ca_file.c_str()) != 1)) {
        certificates_.reset();
      }
    });
    return certificates_.get();
  }

  const Options options_;
  const std::string no_proxy_;
  std::optional<Result<EgressGuard>> guard_;  // Only a tenant has one.
  std::once_flag loaded_;
  std::unique_ptr<X509_STORE, ReleaseWith<X509_STORE_free>> certificates_;
};

/// One connection. It has its own multi handle only so that it can poll `cancel` while it waits.
class HttpClient::Connection {
 public:
  explicit Connection(SharedConfig& shared) : shared_(shared) {
    CURL* easy = easy_.get();
    shared.configure(easy);
    curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(easy, CURLOPT_PROTOCOLS_STR, "http,https");
    curl_easy_setopt(easy, CURLOPT_HTTP_VERSION, CURL_HTTP_VERSION_1_1);
    curl_easy_setopt(easy, CURLOPT_PATH_AS_IS, 1L);
    curl_easy_setopt(easy, CURLOPT_HTTP_CONTENT_DECODING, 0L);
    curl_easy_setopt(easy, CURLOPT_DNS_SHUFFLE_ADDRESSES, 1L);
    curl_easy_setopt(easy, CURLOPT_BUFFERSIZE, kReceiveBuffer);
    curl_easy_setopt(easy, CURLOPT_USERAGENT, "feedline");
    curl_easy_setopt(easy, CURLOPT_ERRORBUFFER, error_text_.data());
    curl_easy_setopt(easy, CURLOPT_HEADERFUNCTION, &on_header);
    curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, &on_body);
    curl_easy_setopt(easy, CURLOPT_UPLOAD_BUFFERSIZE, kSendBuffer);
    curl_easy_setopt(easy, CURLOPT_READFUNCTION, &on_send);
    curl_easy_setopt(easy, CURLOPT_SEEKFUNCTION, &on_rewind);
    curl_easy_setopt(easy, CURLOPT_PREREQFUNCTION, &on_begin);
  }

  Result<HttpResponse> send(const HttpRequest& request, const Cancel& cancel, const BodySink& sink) {
    std::unique_ptr<curl_slist, ReleaseWith<curl_slist_free_all>> headers;
    for (const auto& [name, value] : request.headers) {
      if (value.find_first_of("\r\n") != std::string::npos) {
        return fail(ErrorKind::failed, "the value of the header {} holds a line break", name);
      }
      // libcurl takes a name with a colon and no value for a header to leave out.
      const std::string line = value.empty() ? name + ';' : format_text("{}: {}", name, value);
      headers.reset(curl_slist_append(headers.release(), line.c_str()));
    }
    const SharedConfig::Route route = FL_TRY(shared_.route_for(request.url, approved_));
    CurlTransfer transfer{.sink = sink,
                          .body = request.body,
                          .url = request.url,
                          .guard = route.guard,
                          .send_once = request.send_once};
    CURL* easy = easy_.get();
    curl_easy_setopt(easy, CURLOPT_URL, request.url.c_str());
    curl_easy_setopt(easy, CURLOPT_PROXY, route.proxy.c_str());
    curl_easy_setopt(easy, CURLOPT_HTTPGET, 1L);
    curl_easy_setopt(easy, CURLOPT_CUSTOMREQUEST, request.method.c_str());
    if (request.method == "HEAD") {
      curl_easy_setopt(easy, CURLOPT_NOBODY, 1L);
    } else if (request.has_body()) {
      headers.reset(curl_slist_append(headers.release(), "Expect:"));  // It would cost a round trip.
      curl_easy_setopt(easy, CURLOPT_UPLOAD, 1L);
      curl_easy_setopt(easy, CURLOPT_INFILESIZE_LARGE, static_cast<curl_off_t>(request.body.size));
      curl_easy_setopt(easy, CURLOPT_READDATA, &transfer);
      curl_easy_setopt(easy, CURLOPT_SEEKDATA, &transfer);
    }
    curl_easy_setopt(easy, CURLOPT_HTTPHEADER, headers.get());
    curl_easy_setopt(easy, CURLOPT_HEADERDATA, &transfer);
    curl_easy_setopt(easy, CURLOPT_WRITEDATA, &transfer);
    curl_easy_setopt(easy, CURLOPT_OPENSOCKETDATA, &transfer);
    curl_easy_setopt(easy, CURLOPT_PREREQDATA, &transfer);

    curl_multi_add_handle(multi_.get(), easy);
    const Result<> performed = perform(cancel);
    curl_multi_remove_handle(multi_.get(), easy);
    last_used_ = SteadyClock::now();
    if (transfer.error) {
      return std::unexpected(*std::move(transfer.error));
    }
    if (!performed && transfer.guard_error && !transfer.has_opened_socket) {
      return std::unexpected(*std::move(transfer.guard_error));
    }
    return performed.transform([&] { return std::move(transfer.response); });
  }

  [[nodiscard]] bool idle_too_long() const { return SteadyClock::now() - last_used_ > kIdleTimeout; }

 private:
  Result<> perform(const Cancel& cancel) {
    int running = 0;
    was_cancelled_ = false;
    while (curl_multi_perform(multi_.get(), &running) == CURLM_OK && running > 0) {
      FL_TRY(wait_for_work(cancel));
    }
    int queued = 0;
    const CURLMsg* message = curl_multi_info_read(multi_.get(), &queued);
    const CURLcode code = message != nullptr ? message->data.result : CURLE_OUT_OF_MEMORY;
    if (code != CURLE_OK) {
      return fail(kind_of_curl_error(code), "{}",
                  error_text_[0] != '\0' ? error_text_.data() : curl_easy_strerror(code));
    }
    return {};
  }

  /// Waits until a socket is ready, or one of libcurl's timers is due.
  Result<> wait_for_work(const Cancel& cancel) {
    std::array<curl_waitfd, kMaxSockets> wanted{};
    unsigned count = 0;
    long timeout_ms = -1;
    curl_multi_waitfds(multi_.get(), wanted.data(), wanted.size(), &count);
    curl_multi_timeout(multi_.get(), &timeout_ms);
    std::array<pollfd, kMaxSockets> sockets{};
    std::ranges::transform(wanted, sockets.begin(), [](const curl_waitfd& socket) {
      const int in = (socket.events & CURL_WAIT_POLLIN) != 0 ? POLLIN : 0;
      const int out = (socket.events & CURL_WAIT_POLLOUT) != 0 ? POLLOUT : 0;
      return pollfd{.fd = socket.fd, .events = static_cast<short>(in | out)};
    });
    const std::span watched = std::span(sockets).first(std::min<std::size_t>(count, kMaxSockets));
    const Instant start = SteadyClock::now();
    const Instant due = start + (timeout_ms < 0 ? kForever : timeout_ms * 1ms);
    while (!cancel()) {
      was_cancelled_ = false;
      // All connections poll `cancel` at the same instants, so that an event loop wakes once for them.
      const Instant now = SteadyClock::now();
      const Duration interval = now - start < kLongWait ? kCancelPoll : kCancelPollOfLongWait;
      const Instant poll = now + interval - (now.time_since_epoch() % interval);
      if (wait_for_descriptors(watched, std::min(due, poll)) || due <= poll) {
        return {};
      }
    }
    // A timeout may have passed only because this process did not run. So what has arrived meanwhile is taken
    // first, and `cancel` is asked again.
    const bool goes_on =
        !std::exchange(was_cancelled_, true) && ::poll(watched.data(), watched.size(), 0) > 0;
    return goes_on ? Result<>() : cancelled();
  }

  SharedConfig& shared_;
  std::array<char, CURL_ERROR_SIZE> error_text_{};
  std::unique_ptr<CURL, ReleaseWith<curl_easy_cleanup>> easy_{curl_easy_init()};
  std::unique_ptr<CURLM, ReleaseWith<curl_multi_cleanup>> multi_{curl_multi_init()};
  Instant last_used_;
  RemoteHost approved_;
  bool was_cancelled_ = false;  // The last result of the request's `cancel`.
};

HttpClient::HttpClient(Options options) : shared_(std::make_unique<SharedConfig>(std::move(options))) {
  curl_global_init(CURL_GLOBAL_DEFAULT);
}

HttpClient::~HttpClient() = default;

Result<HttpResponse> HttpClient::send(const HttpRequest& request, const Cancel& cancel,
                                      const BodySink& sink) {
  std::unique_ptr<Connection> connection = take_connection();
  Result<HttpResponse> response = connection->send(request, cancel, sink);
  // A service has many servers, and a new connection is likely to reach one that is neither faulty nor busy.
  // A server that refuses a body may close the connection without a word, and fail the next request.
  if (!response || response->status < (request.body.size > 0 ? 400 : 500)) {
    const MutexLock lock(mutex_);
    idle_.push_back(std::move(connection));
  }
  return response;
}

std::unique_ptr<HttpClient::Connection> HttpClient::take_connection() {
  MutexLock lock(mutex_);
  idle_.erase(idle_.begin(), std::ranges::find_if_not(idle_, &Connection::idle_too_long));
  if (idle_.empty()) {
    lock.unlock();
    return std::make_unique<Connection>(*shared_);
  }
  std::unique_ptr<Connection> connection = std::move(idle_.back());
  idle_.pop_back();
  return connection;
}

}  // namespace feedline
