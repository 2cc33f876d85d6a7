#include <sys/socket.h>

#include "frontends/s3/authenticator.h"
#include "frontends/s3/request_body.h"
#include "frontends/s3/s3_operations.h"
#include "fuzz/fuzz.h"
#include "os/unix_socket.h"
#include "sources/gcs/gcs_responses.h"
#include "sources/huggingface/hub_responses.h"

namespace feedline {
namespace {

TEST(Fuzz, AddressesOfHubsServersAndTheTree) {
  for (const char* valid : {"hf://datasets/owner/name@refs/pr/1/a/b", "https://u:p@host:1/a%20b/c?x=1#y",
                            "feedline://name/a/b"}) {
    fuzz(
        valid,
        [](const std::string& text) {
          const SourceAddress address = parse_address(text).value_or(SourceAddress());
          EXPECT_FALSE(('/' + address.bucket + '/' + address.path + '/').contains("/../") ||
                       address.path.ends_with('/'));
          EXPECT_EQ((address.bucket + address.target).find_first_of(" \r\n#"), std::string::npos);
          return !address.path.empty();
        },
        4);
  }
}

TEST(Fuzz, ResponsesOfGoogleAndOfTheHub) {
  const auto check = [](const Result<ListPage>& page) {
    for (const ObjectInfo& object : page.value_or({}).objects) {
      EXPECT_TRUE(object.size < (1UL << 48U) && object.modified >= WallTime());
    }
    return page && !page->objects.empty() && !page->folders.empty();
  };
  fuzz(
      R"({"prefixes":["a/"],"items":[{"name":"b","generation":"7","size":"12","timeCreated":"2024-01-01T00:00:00Z"}]})",
      [&](const std::string& json) { return check(gcs::parse_listing(json)); }, 4);
  fuzz(
      R"([{"type":"file","path":"a","size":12,"oid":"b","lfs":{"oid":"c"}},{"type":"directory","path":"d"}])",
      [&](const std::string& json) {
        return check(hub::parse_tree({.headers = {{"link", json}}, .body = json}, {}));
      },
      4);
  fuzz(
      format_text(R"({{"sha":"{}","lastModified":"2024-05-06T07:08:09.000Z"}})", std::string(40, 'a')),
      [](const std::string& json) {
        const hub::Commit commit = hub::parse_revision(json).value_or({});
        EXPECT_EQ(percent_encode(commit.id), commit.id);
        return commit.time > WallTime();
      },
      4);
  EXPECT_FALSE(gcs::parse_listing(std::string(100'000, '[') + std::string(100'000, ']')));
}

TEST(Fuzz, RangesAndChunks) {
  fuzz("bytes=10-2000", [](const std::string& header) {
    const s3::ObjectRange range = s3::parse_range(header, 100).value_or({});
    EXPECT_TRUE(range.size <= 100 && range.offset <= 100 - range.size);
    return range.offset == 10 && range.size == 90;
  });
  const auto decode = [](const std::string& body, std::size_t step) {
    std::string bytes;
    s3::ChunkedBody chunks(nullptr, append_to(bytes));
    bool is_valid = true;
    for (std::size_t done = 0; done < body.size() && is_valid; done += step) {
      is_valid = chunks.add(std::string_view(body).substr(done, step)).has_value();
    }
    return is_valid && chunks.finish() ? bytes : "refused";
  };
  const std::string valid =
      "5\r\nhello\r\nb;chunk-signature=1\r\n\r\n, world\r\n\r\n0\r\nx-amz-checksum-crc32:AAAA\r\n\r\n";
  EXPECT_EQ(decode(valid, 1), "hello\r\n, world\r\n");
  fuzz(
      valid,
      [&](const std::string& body) {
        const std::string decoded = decode(body, 1);
        EXPECT_EQ(decoded, decode(body, body.size()));
        return decoded != "refused";
      },
      4);
}

TEST(Fuzz, NoChangeOfASignedRequestReachesAnythingElse) {
  const WallTime now(1'700'000'000s);
  HttpRequest signed_request{.url = "http://host/bucket/a%20key?partNumber=1&uploadId=u",
                             .headers = {{"x-amz-copy-source", "b/k"}}};
  SigV4Signer().sign(signed_request, {.region = "r", .access_key = "key", .secret_key = "secret"}, now);
  std::string valid = "GET /bucket/a%20key?partNumber=1&uploadId=u HTTP/1.1\r\n";
  for (const auto& [name, value] : signed_request.headers) {
    valid += format_text("{}: {}\r\n", name, value);
  }
  s3::Authenticator authenticator({{.access_key = "key", .secret_key = "secret", .token = "token"}});
  fuzz(
      valid + "\r\n",
      [&](const std::string& head) {
        auto [client, server] = must(socket_pair(SOCK_STREAM));
        must(send_all(client, head));
        ::shutdown(client.get(), SHUT_WR);
        http::Connection connection(std::move(server), nullptr);
        http::Exchange exchange(connection);
        const s3::S3Result<s3::RequestTarget> target =
            s3::S3Result<>(exchange.read_request_head()).and_then([&] {
              return s3::RequestTarget::of(exchange.request());
            });
        const bool is_admitted = target && authenticator.authenticate(exchange.request(), *target, now);
        if (is_admitted) {
          EXPECT_EQ(format_text("{} {} {} {} {}", exchange.request().method, target->bucket, target->key,
                                target->get("uploadId"), exchange.request().header("x-amz-copy-source")),
                    "GET bucket a key u b/k");
        }
        return is_admitted;
      },
      2);
}

}  // namespace
}  // namespace feedline
