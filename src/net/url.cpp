#include "net/url.h"

#include <curl/curl.h>

#include <memory>

namespace feedline {
namespace {

class Url {
 public:
  /// A relative URL is resolved against the one that was set before.
  bool set(const std::string& text) {
    return curl_url_set(url_.get(), CURLUPART_URL, text.c_str(), CURLU_ALLOW_SPACE) == CURLUE_OK;
  }

  [[nodiscard]] std::string get(CURLUPart part, unsigned flags = 0) const {
    char* text = nullptr;
    curl_url_get(url_.get(), part, &text, flags);
    const std::unique_ptr<char, decltype(&curl_free)> owned(text, &curl_free);
    return text != nullptr ? text : "";
  }

 private:
  std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> url_{curl_url(), &curl_url_cleanup};
};

}  // namespace

Result<std::string> resolve_url(const std::string& base, const std::string& link) {
  Url url;
  if (link.empty() || !url.set(base) || !url.set(link)) {
    return fail(ErrorKind::failed, "the server points to something that is no URL");
  }
  return percent_encode(url.get(CURLUPART_URL), ":/?#[]@!$&'()*+,;=%");
}

std::string server_of(const std::string& url) {
  Url parts;
  return parts.set(url)
             ? format_text("{}://{}:{}", parts.get(CURLUPART_SCHEME), lower_case(parts.get(CURLUPART_HOST)),
                           parts.get(CURLUPART_PORT, CURLU_DEFAULT_PORT))
             : "";
}

Result<std::string> clean_endpoint(std::string_view text, std::string_view setting) {
  text = trim(text, " \t\r\n/");
  const std::size_t host = text.find("://");
  if (host == std::string::npos || text.contains('@') || text.contains('?')) {
    return fail(ErrorKind::failed, "the endpoint is not of the form https://HOST[:PORT]. Check {}", setting);
  }
  const std::size_t path = std::min(text.find('/', host + 3), text.size());
  return lower_case(text.substr(0, path)).append(text.substr(path));
}

}  // namespace feedline
