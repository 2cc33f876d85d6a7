#include "server.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/sendfile.h>
#include <sys/socket.h>

#include <algorithm>

#include "base/units.h"
#include "os/unix_socket.h"

namespace feedline::bucket {
namespace {

/// A body is paced in slices. Each is sent when it would have arrived whole.
constexpr std::uint64_t kSliceBytes = 512 * kKiB;

Duration time_for(std::uint64_t bytes, double bytes_per_second) {
  return Duration(static_cast<std::int64_t>(1e9 * static_cast<double>(bytes) / bytes_per_second));
}

}  // namespace

void Server::serve(const Fd& socket) {
  Buffers buffers;
  while (std::optional<Request> request = receive_request(socket, buffers)) {
    if (request->path.starts_with("-/")) {
      const std::string text = control(*request);
      std::ignore = send_all(socket, response_head(200, text.size()) + text);
      continue;
    }
    ++in_flight_;
    const bool goes_on = answer(socket, *request);
    --in_flight_;
    if (!goes_on) {
      return;
    }
  }
}

bool Server::answer(const Fd& socket, Request& request) {
  const Dialect dialect = translate(request);
  const std::string bucket = request.path.substr(0, request.path.find('/'));
  const bool of_bucket = request.path.size() <= bucket.size() + 1;
  const bool writes = Writes::handles(request);
  const char* reading = of_bucket ? "lists" : "gets";
  const char* other = writes ? "writes" : reading;
  count(request.method == "HEAD" || dialect == Dialect::gcs_object ? "heads" : other);
  const Fate fate = fate_of(request);
  if (fate.status != 0) {
    count("refusals");
    return refuse(socket, request, fate.status, fate.code,
                  fate.region.empty() ? "" : "x-amz-bucket-region: " + fate.region + "\r\n");
  }

  if (!objects_.has_bucket(bucket)) {
    return refuse(socket, request, 404, "NoSuchBucket");
  }
  if (writes) {
    return take_write(socket, request, fate);
  }
  if (!of_bucket) {
    return send_object(socket, request, dialect, fate);
  }
  const std::string xml =
      request.method == "HEAD"
          ? ""
          : format_page(dialect, objects_.list(bucket, request.query, fate.page_size), request);
  return send(socket, response_head(200, xml.size()), {.text = xml, .size = xml.size()}, fate);
}

bool Server::take_write(const Fd& socket, Request& request, const Fate& fate) {
  // The body counts as having come at the connection's rate.
  std::this_thread::sleep_until(request.begun + time_for(request.body.size(), distance_.bytes_per_second));
  count("received", request.body.size());
  const Answer answer = writes_.apply(request);
  if (answer.status >= 300) {
    return refuse(socket, request, answer.status, answer.text);
  }
  return !fate.lost && send(socket, response_head(answer.status, answer.text.size(), answer.headers),
                            {.text = answer.text, .size = answer.text.size()}, fate);
}

bool Server::send_object(const Fd& socket, Request& request, Dialect dialect, const Fate& fate) {
  const std::optional<Stored> object = objects_.find(request.path);
  if (!object) {
    return refuse(socket, request, 404, "NoSuchKey");
  }
  if (dialect == Dialect::gcs_object) {
    const std::string json = gcs_resource(
        {.key = request.path.substr(request.path.find('/') + 1), .etag = object->etag, .size = object->size});
    return send(socket, response_head(200, json.size()), {.text = json, .size = json.size()}, fate);
  }
  if (const std::string& wanted = request.headers["if-match"];
      !wanted.empty() && trim(wanted, "\"") != object->etag) {
    return refuse(socket, request, 412, "PreconditionFailed");
  }
  std::string headers = format_text("ETag: \"{}\"\r\nLast-Modified: Mon, 01 Jan 2024 00:00:00 GMT\r\n{}",
                                    object->etag, object->metadata + object_headers(dialect, *object));
  std::uint64_t offset = 0;
  Body body{.size = object->size};
  const std::vector<std::string_view> range = split(trim(request.headers["range"], "bytes="), '-');
  if (range.size() == 2) {
    offset = parse_number<std::uint64_t>(range[0]).value_or(object->size);
    if (offset >= object->size) {
      return refuse(socket, request, 416, "InvalidRange");
    }
    const std::uint64_t last =
        std::min(parse_number<std::uint64_t>(range[1]).value_or(UINT64_MAX), object->size - 1);
    body.size = last + 1 - offset;
    headers += format_text("Content-Range: bytes {}-{}/{}\r\n", offset, last, object->size);
  }
  const std::string head = response_head(range.size() == 2 ? 206 : 200, body.size, headers);
  body.pieces = object->range(offset, body.size);
  return send(socket, head, request.method == "HEAD" ? Body() : body, fate);
}

bool Server::refuse(const Fd& socket, const Request& request, int status, std::string_view code,
                    std::string_view headers) {
  const std::string xml = request.method == "HEAD"
                              ? ""
                              : format_text("<Error><Code>{0}</Code><Message>{0}</Message></Error>", code);
  return send(socket, response_head(status, xml.size(), headers), {.text = xml, .size = xml.size()}, {});
}

bool Server::send(const Fd& socket, const std::string& head, Body body, const Fate& fate) {
  const Instant start = SteadyClock::now() + distance_.delay;
  const auto wait_for_bytes = [&](std::uint64_t bytes) {
    std::this_thread::sleep_until(start + time_for(bytes, distance_.bytes_per_second));
  };
  const auto size = static_cast<std::uint64_t>(fate.body_share * static_cast<double>(body.size));
  wait_for_bytes(std::min(size, kSliceBytes));
  bool open = (fate.stall && size == 0) ||
              ::send(socket.get(), head.data(), head.size(), size > 0 ? MSG_MORE : 0) > 0;
  const bool of_object = !body.pieces.empty();
  auto piece = body.pieces.begin();
  for (std::uint64_t sent = 0; open && sent < size;) {
    const std::uint64_t slice = std::min({size - sent, kSliceBytes, of_object ? piece->size : size});
    wait_for_bytes(sent + slice);
    wait_for_share(of_object ? slice : 0);
    auto offset = static_cast<off_t>(of_object ? piece->offset : 0);
    // Counted first, so that whoever has the bytes finds them counted.
    count("bytes", of_object ? slice : 0);
    const ssize_t done = of_object ? ::sendfile(socket.get(), piece->file->get(), &offset, slice)
                                   : ::send(socket.get(), body.text.substr(sent).data(), slice, 0);
    open = done > 0;
    sent += done;
    if (open && of_object) {
      piece->offset += done;
      piece->size -= done;
      piece += piece->size == 0 ? 1 : 0;
    }
  }
  if (fate.stall) {
    poll_one(socket, POLLRDHUP, 24h);
  }
  return open && size == body.size && !fate.stall;
}

/// Slices take turns on one line.
void Server::wait_for_share(std::uint64_t bytes) {
  if (distance_.total_bytes_per_second > 0 && bytes > 0) {
    std::unique_lock lock(mutex_);
    const Instant sent = line_free_ =
        std::max(line_free_, SteadyClock::now()) + time_for(bytes, distance_.total_bytes_per_second);
    lock.unlock();
    std::this_thread::sleep_until(sent);
  }
}

std::string Server::control(Request& request) {
  Query& query = request.query;
  const auto number = [&](const char* name) { return parse_number<std::uint64_t>(query[name]).value_or(0); };
  const auto share = [&](const char* name) { return parse_number<double>(query[name]).value_or(0); };
  if (request.path == "-/history") {
    return writes_.history();
  }
  if (request.path == "-/put") {
    objects_.put(query["path"], in_memory(request.body));
  } else if (request.path == "-/delete") {
    objects_.erase(query["path"]);
  } else if (request.path == "-/rescan") {
    objects_.rescan();
  } else if (request.path == "-/invent") {
    objects_.invent(query["prefix"], number("count"), number("per_folder"));
  }
  const std::scoped_lock lock(mutex_);
  if (request.path == "-/faults") {
    random_.seed(number("seed"));
    faults_ = {.errors = share("errors"),
               .cuts = share("cuts"),
               .stalls = share("stalls"),
               .short_pages = share("short_pages"),
               .limit = static_cast<unsigned>(number("limit")),
               .keys = query["keys"],
               .expired = query["expired"],
               .region = query["region"],
               .archived = query["archived"],
               .denied = query["denied"],
               .lost = share("lost"),
               .ignored = query["ignored"],
               .requester_pays = number("requester_pays") != 0};
  } else if (request.path == "-/counts") {
    auto counts = std::exchange(counts_, {});
    return format_text(R"({{"gets": {}, "heads": {}, "lists": {}, "bytes": {}, "refusals": {}, )"
                       R"("writes": {}, "received": {}, "open_uploads": {}, "most_in_flight": {}}})",
                       counts["gets"], counts["heads"], counts["lists"], counts["bytes"], counts["refusals"],
                       counts["writes"], counts["received"], writes_.open_uploads(),
                       std::exchange(most_in_flight_, 0));
  }
  return "";
}

Server::Fate Server::fate_of(Request& request) {
  // Credential=KEY/DAY/REGION/s3/aws4_request. The signature is not checked.
  const std::string& authorization = request.headers["authorization"];
  std::vector<std::string_view> scope =
      split(std::string_view(authorization).substr(authorization.find('=') + 1), '/');
  scope.resize(3);
  const std::scoped_lock lock(mutex_);
  most_in_flight_ = std::max(most_in_flight_, in_flight_.load());
  const auto chance = [&] { return std::uniform_real_distribution()(random_); };
  if (!faults_.region.empty() && scope[2] != faults_.region) {
    return {.status = 301, .code = "PermanentRedirect", .region = faults_.region};
  }
  if (!faults_.expired.empty() && scope[0] == faults_.expired) {
    return {.status = 400, .code = "ExpiredToken"};
  }
  if (!faults_.keys.empty() && !std::ranges::contains(split(faults_.keys, ','), scope[0])) {
    return {.status = 403, .code = scope[0].empty() ? "AccessDenied" : "InvalidAccessKeyId"};
  }
  if (faults_.requester_pays && request.headers["x-amz-request-payer"] != "requester") {
    return {.status = 403, .code = "AccessDenied"};
  }
  if (request.method == "GET" && !faults_.archived.empty() && request.path == faults_.archived) {
    return {.status = 403, .code = "InvalidObjectState"};
  }
  if (!faults_.denied.empty() && Writes::handles(request) && request.path.starts_with(faults_.denied)) {
    return {.status = 403, .code = "AccessDenied"};
  }
  if (Writes::handles(request)) {
    for (const std::string_view name : split(faults_.ignored, ',')) {
      request.headers.erase(std::string(name));
    }
  }
  if (faults_.limit > 0 && in_flight_ > faults_.limit) {
    return {.status = 503, .code = "SlowDown"};
  }
  if (chance() < faults_.errors) {
    const std::array<Fate, 3> errors{
        {{500, "InternalError"}, {503, "ServiceUnavailable"}, {503, "SlowDown"}}};
    return errors.at(random_() % errors.size());
  }
  if (chance() < faults_.stalls) {
    return {.stall = true, .body_share = chance() < 0.5 ? 0 : chance()};
  }
  return {.lost = faults_.lost > 0 && chance() < faults_.lost,
          .body_share = chance() < faults_.cuts ? chance() : 1,
          .page_size = chance() < faults_.short_pages ? random_() % 3 * 20 : 1000};
}

void Server::count(const char* what, std::uint64_t amount) {
  const std::scoped_lock lock(mutex_);
  counts_[what] += amount;
}

}  // namespace feedline::bucket
