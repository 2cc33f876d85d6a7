// How mount(8) calls this program for a line of /etc/fstab: SOURCE DIR [-sfnv] -o OPTIONS.
#pragma once

#include <span>

#include "app/commands/commands.h"

namespace feedline {

struct FstabLine {
  MountArguments mount;
  Environment variables;  ///< These override the caller's environment.
  bool is_dry_run = false;
};

/// `words` are all of the command line, with the program's name.
bool is_called_by_mount(std::span<const std::string> words);
Result<FstabLine> parse_fstab_call(std::span<const std::string> words);

/// Lines of NAME=VALUE, as systemd's EnvironmentFile and `docker --env-file` have them.
Result<Environment> parse_variables(std::string_view text);

}  // namespace feedline
