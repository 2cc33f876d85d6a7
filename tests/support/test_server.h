#pragma once

#include "net/http_client.h"
#include "sources/factory/open_source.h"
#include "support/scratch.h"

namespace feedline {

/// The server that tests/end_to_end/test_conformance.py names in the variables FEEDLINE_TEST_*.
class TestServer {
 public:
  [[nodiscard]] bool is_given() const { return !variable(environment_, {"FEEDLINE_TEST_SOURCE"}).empty(); }

  /// Any of: listing, writing, copying-parts, line-breaks (in names), paging-folders (each on one page),
  /// refusing-aborted (parts of an aborted upload), forgetting (an old version at once) and markers.
  [[nodiscard]] std::string lacks() const { return variable(environment_, {"FEEDLINE_TEST_LACKS"}); }

  std::unique_ptr<Source> open() {
    const SourceAddress address = must(parse_address(environment_.at("FEEDLINE_TEST_SOURCE")));
    return must(open_source(address, {environment_}, std::nullopt, source_state_, never_cancel)).source;
  }

  /// Writes or deletes an object through a setter, which shares no code with the source.
  void set(const std::string& key, const std::optional<std::string>& bytes) const {
    const HttpRequest request{.method = bytes ? "PUT" : "DELETE",
                              .url = environment_.at("FEEDLINE_TEST_SETTER") + '/' + percent_encode(key, "/"),
                              .body = bytes ? payload_of(*bytes) : Payload()};
    ASSERT_TRUE(must(HttpClient({}).send(request, never_cancel)).ok()) << key;
  }

 private:
  const Environment environment_ = current_environment();
  Scratch scratch_;
  SharedSourceState source_state_{
      .spools = {scratch_.path(), [](std::uint64_t) { return std::make_shared<int>(); }}};
};

}  // namespace feedline
