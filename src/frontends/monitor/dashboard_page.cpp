#include "frontends/monitor/dashboard_page.h"

#include "base/text.h"
#include "crypto/digest.h"

namespace feedline::monitor {
namespace {

// NOLINTBEGIN(clang-diagnostic-c23-extensions)
constexpr char kMarkup[] = {
#embed "dashboard.html" suffix(, 0)
};
constexpr char kStyle[] = {
#embed "dashboard.css" suffix(, 0)
};
constexpr char kScript[] = {
#embed "dashboard.js" suffix(, 0)
};
// NOLINTEND(clang-diagnostic-c23-extensions)

}  // namespace

std::string dashboard_page() {
  return format_text(R"({}<style>{}</style><script type="module">{}</script>)", kMarkup, kStyle, kScript);
}

std::string dashboard_security_policy() {
  return format_text(
      "default-src 'none'; connect-src 'self'; img-src data:; style-src 'sha256-{}'; script-src 'sha256-{}'; "
      "base-uri 'none'; frame-ancestors 'none'",
      to_base64(sha256(kStyle)), to_base64(sha256(kScript)));
}

}  // namespace feedline::monitor
