#pragma once

#include "app/commands/commands.h"

namespace feedline {

/// `feedline run`: runs a command so that each Python in it prefetches for its DataLoaders, and prints a
/// summary. It then ends this process as the command has ended, and so returns only if it can't start one.
Result<> run_job(const Commands& commands, const std::vector<std::string>& command);

}  // namespace feedline
