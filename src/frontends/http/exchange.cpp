#include "frontends/http/exchange.h"

#include <boost/beast/http/basic_parser.hpp>
#include <boost/beast/http/status.hpp>

#include "base/dates.h"
#include "base/units.h"

namespace feedline::http {
namespace {

namespace beast = boost::beast;

constexpr Duration kHeadTimeout = 5s;

/// A body may stall for kBodyStallTimeout, and on average must deliver a KiB within kTimePerKiB.
constexpr Duration kBodyStallTimeout = 20s;
constexpr Duration kTimePerKiB = 250ms;

constexpr std::size_t kBodyBufferBytes = 128 * kKiB;

}  // namespace

class Exchange::Parser final : public beast::http::basic_parser<true> {
 public:
  explicit Parser(Request& request) : request_(request) {
    header_limit(kMaxHeadBytes);
    body_limit(boost::none);
  }

  const std::function<Result<>(std::string_view)>* sink = nullptr;
  Result<> sink_result;
  std::uint64_t body_bytes = 0;

 private:
  using Text = beast::string_view;
  using Code = beast::error_code;

  void on_request_impl(beast::http::verb, Text method, Text target, int, Code&) override {
    request_.method = method;
    request_.target = target;
  }
  void on_field_impl(beast::http::field, Text name, Text value, Code&) override {
    request_.headers.emplace_back(lower_case(name), std::string_view(value));
  }
  std::size_t on_body_impl(Text data, Code&) override {
    body_bytes += data.size();
    sink_result = sink_result ? (*sink)(data) : sink_result;
    return data.size();
  }
  std::size_t on_chunk_body_impl(std::uint64_t, Text data, Code& code) override {
    return on_body_impl(data, code);
  }

  void on_response_impl(int, Text, int, Code&) override {}
  void on_trailer_field_impl(beast::http::field, Text, Text, Code&) override {}
  void on_header_impl(Code&) override {}
  void on_body_init_impl(const boost::optional<std::uint64_t>&, Code&) override {}
  void on_chunk_header_impl(std::uint64_t, Text, Code&) override {}
  void on_finish_impl(Code&) override {}

  Request& request_;
};

Exchange::Exchange(Connection& connection)
    : connection_(connection),
      cancel_([&connection] { return connection.has_hung_up(); }),
      buffer_(kMaxHeadBytes) {}

Exchange::~Exchange() = default;

Result<> Exchange::read_request_head() {
  request_.method.clear();
  request_.headers.clear();
  has_begun_response_ = keep_alive_ = false;
  parser_ = std::make_unique<Parser>(request_);
  connection_.set_idle(true);
  const Instant idle_until =
      SteadyClock::now() + (connection_.is_authenticated() ? kIdleTimeout : kHeadTimeout);
  Instant due = Instant::max();
  const auto deadline = [&] {
    due = due == Instant::max() && parser_->got_some() ? SteadyClock::now() + kHeadTimeout : due;
    return std::min(due,
                    idle_until + (connection_.is_authenticated() && parser_->got_some() ? kHeadTimeout : 0s));
  };
  const Result<> parsed = parse([&] { return parser_->is_header_done(); }, deadline);
  return parsed || parser_->got_some() ? parsed : cancelled();
}

Result<> Exchange::read_body(const std::function<Result<>(std::string_view data)>& sink) {
  if (parser_->is_done()) {
    return {};
  }
  if (lower_case(request_.header("expect")) == "100-continue") {
    FL_TRY(connection_.send("HTTP/1.1 100 Continue\r\n\r\n"));
  }
  if (buffer_.size() < kBodyBufferBytes) {
    std::vector<char> larger(kBodyBufferBytes);
    unparsed_ = {larger.data(), unparsed_.copy(larger.data(), larger.size())};
    buffer_ = std::move(larger);
  }

  parser_->sink = &sink;
  const Instant start = SteadyClock::now();
  const auto deadline = [&] {
    return std::min(SteadyClock::now(),
                    start + (kTimePerKiB * static_cast<std::int64_t>(parser_->body_bytes / kKiB))) +
           kBodyStallTimeout;
  };
  FL_TRY(parse([&] { return parser_->is_done() || !parser_->sink_result; }, deadline));
  return parser_->sink_result;
}

Result<> Exchange::parse(const std::function<bool()>& done, const std::function<Instant()>& deadline) {
  while (!done()) {
    beast::error_code code = beast::http::error::need_more;
    if (!unparsed_.empty()) {
      unparsed_.remove_prefix(
          parser_->put(boost::asio::const_buffer(unparsed_.data(), unparsed_.size()), code));
    }
    if (code == beast::http::error::header_limit || (code && unparsed_.size() == buffer_.size())) {
      return fail(ErrorKind::too_large, "the request's head is larger than the limit of {} bytes",
                  kMaxHeadBytes);
    }
    if (code == beast::http::error::need_more) {
      const std::size_t pending = unparsed_.size();
      std::ranges::copy(unparsed_, buffer_.begin());
      const Result<std::size_t> count = connection_.receive(std::span(buffer_).subspan(pending), deadline());
      if (!count) {
        return connection_.has_timed_out() ? fail(ErrorKind::unavailable, "the request arrives too slowly")
                                           : cancelled();
      }
      unparsed_ = {buffer_.data(), pending + *count};
    } else if (code) {
      return fail(ErrorKind::usage, "the request is not valid HTTP: {}", code.message());
    }
  }
  return {};
}

Result<> Exchange::begin_response(int status, std::string_view headers, std::optional<std::uint64_t> length,
                                  std::string_view start) {
  const bool has_length_header = length && status != 204 && status != 304;
  const std::string head = response_head(
      status, has_length_header ? format_text("{}Content-Length: {}\r\n", headers, *length) : headers,
      length.has_value());
  Result<> sent = connection_.send(head, request_.method == "HEAD" ? "" : start);
  keep_alive_ = keep_alive_ && sent;
  return sent;
}

/// The line break that ends an HTTP chunk is sent with the next one, which saves a system call.
Result<> Exchange::send_http_chunk(std::string_view start, std::uint64_t more) {
  return connection_.send(begin_http_chunk(start.size() + more), start);
}

Result<> Exchange::end_http_chunks(std::string last) {
  const std::string before = begin_http_chunk(last.size());
  return connection_.send(before, last.append(last.empty() ? "\r\n" : "\r\n0\r\n\r\n"));
}

/// Returns what precedes a chunk's bytes.
std::string Exchange::begin_http_chunk(std::uint64_t size) {
  const std::string before =
      has_begun_response_ ? "\r\n" : response_head(200, "Transfer-Encoding: chunked\r\n", true);
  return format_text("{}{:x}\r\n", before, size);
}

std::string Exchange::response_head(int status, std::string_view headers, bool is_framed) {
  has_begun_response_ = true;
  keep_alive_ = is_framed && parser_->is_done() && parser_->keep_alive() && connection_.is_authenticated();
  if (const WallTime now = std::chrono::floor<std::chrono::seconds>(WallClock::now());
      now != std::exchange(date_time_, now)) {
    date_ = format_date(now, DateForm::http);
  }
  return format_text("HTTP/1.1 {} {}\r\nDate: {}\r\n{}{}\r\n", status,
                     std::string_view(beast::http::obsolete_reason(beast::http::int_to_status(status))),
                     date_, headers, keep_alive_ ? "" : "Connection: close\r\n");
}

}  // namespace feedline::http
