// Runs the command that was typed, and turns its result into an exit status.
#include "app/cli/flags.h"
#include "app/commands/fstab.h"

namespace feedline {
namespace {

constexpr int kFailed = 1;
constexpr int kWrongUsage = 2;

Result<> run_action(const CommandLine::Action& action, const Environment& environment) {
  return action(Commands(FL_TRY(find_home(environment)), environment));
}

Result<> mount_from_fstab(std::span<const std::string> words) {
  FstabLine line = FL_TRY(parse_fstab_call(words));
  line.variables.merge(current_environment());
  return line.is_dry_run ? Result<>()
                         : run_action([&](const Commands& commands) { return commands.mount(line.mount); },
                                      line.variables);
}

int exit_status_of(const Result<>& outcome) {
  if (outcome) {
    return 0;
  }
  std::ignore = std::fflush(stdout);
  fmt::print(stderr, "feedline: {}\n", outcome.error().message);
  return outcome.error().kind == ErrorKind::usage ? kWrongUsage : kFailed;
}

int run_command_line(const std::vector<std::string>& words) {
  if (is_called_by_mount(words)) {
    return exit_status_of(mount_from_fstab(words));
  }
  CommandLine line;
  for (auto* add : {&add_mount_commands, &add_run_command, &add_source_commands, &add_cache_commands,
                    &add_table_commands, &add_volume_commands, &add_image_commands, &add_pool_commands,
                    &add_status_commands, &add_daemon_commands, &add_completion_command}) {
    add(line);
  }
  const auto action = line.parse(words);
  if (!action) {
    return action.error() ? 0 : kWrongUsage;
  }
  return exit_status_of(run_action(*action, current_environment()));
}

}  // namespace
}  // namespace feedline

int main(int count, char** arguments) {
  return feedline::run_command_line({arguments, arguments + count});
}
