// Reads files through links. The Hub limits how often a file is resolved, and its CDN takes any number of
// requests. A link is good for any range only if the request that resolved it had none. So each version is
// resolved once, by a HEAD, and all its readers send their ranges to the link.
#pragma once

#include "sources/huggingface/hub_client.h"

namespace feedline::hub {

/// Thread-safe.
class FileResolver {
 public:
  struct Options {
    std::string repository;

    /// A response's version of the file, or empty.
    std::function<std::string(const HttpResponse& response)> version_in;

    /// For a server that serves a file itself, as a mirror does. By default each read checks the version.
    std::function<Result<Link>(const std::string& key, const FinalResponse& reply)> link_to_server =
        [](const std::string&, const FinalResponse& reply) {
          return Link{.url = reply.url, .is_of_one_version = false};
        };
    Client::ErrorOf error_of;
  };

  FileResolver(Client& client, Options options) : client_(client), options_(std::move(options)) {}

  /// Asks the Hub. The result has no time.
  Result<ObjectInfo> stat(const std::string& key, const std::string& url, const Cancel& cancel);

  /// `url` is asked only if the version has no link that works.
  Result<> read(const ReadRequest& request, const std::string& url, const ByteSink& sink,
                const Cancel& cancel);

 private:
  struct ResolvedFile {
    ObjectInfo object;
    Link link;
  };

  Result<ResolvedFile> resolve(const std::string& key, const std::string& url, const Cancel& cancel);

  /// Returns a link other than `expired`.
  Result<Link> link_for(const ReadRequest& request, const std::string& url, const std::string& expired,
                        const Cancel& cancel);

  /// Fails as `expired` if the server refuses the link.
  Result<> read_link(const Link& link, const ReadRequest& request, const ByteSink& sink,
                     const Cancel& cancel);
  [[nodiscard]] std::string link_key(const std::string& version) const;

  Client& client_;
  const Options options_;
};

}  // namespace feedline::hub
