// The commands that show what the daemon is doing.
#pragma once

#include "app/commands/commands.h"

namespace feedline {

struct StatusArguments {
  bool as_json = false;
  bool needs_worker = false;
  std::string interval = "1s";
  std::optional<std::string> count;
  bool no_browser = false;
};

Result<> show_status(const Commands& commands, const StatusArguments& arguments);
Result<> show_top(const Commands& commands, const StatusArguments& arguments);
Result<> open_dashboard(const Commands& commands, const StatusArguments& arguments);

}  // namespace feedline
