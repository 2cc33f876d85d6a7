// `feedline unsent`, which lists, retries and discards the writes that are not uploaded yet.
#pragma once

#include "app/commands/commands.h"

namespace feedline {

struct UnsentArguments {
  std::optional<std::string> path;
  std::optional<std::string> save_to;
  bool as_json = false;
};

Result<> list_unsent(const Commands& commands, const UnsentArguments& arguments);
Result<> retry_unsent(const Commands& commands, const UnsentArguments& arguments);
Result<> discard_unsent(const Commands& commands, const UnsentArguments& arguments);

}  // namespace feedline
