// The dashboard, which is built into the program.
#pragma once

#include <string>

namespace feedline::monitor {

std::string dashboard_page();

/// Lets the page's own script and style run, and nothing else.
std::string dashboard_security_policy();

}  // namespace feedline::monitor
