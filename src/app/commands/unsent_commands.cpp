#include "app/commands/unsent_commands.h"

#include "app/commands/text_output.h"
#include "control/json_output.h"
#include "os/mount_table.h"

namespace feedline {
namespace {

Result<Target> unsent_target(const Commands& commands, const UnsentArguments& arguments) {
  return arguments.path ? commands.parse_target(*arguments.path) : Target();
}

std::string unsent_as_text(const UnsentList& list) {
  std::vector<std::vector<std::string>> rows;
  rows.reserve(list.changes.size());
  for (const UnsentChange& change : list.changes) {
    std::string details = printable(change.path);
    details += change.cause.empty() ? "" : ": " + change.cause;
    details += change.waits_for.empty() ? "" : ": waits for " + printable(change.waits_for);
    rows.push_back(
        {change.state, change.action, change.action == "put" ? format_size(change.bytes) : "", details});
  }
  return rows.empty() ? "Nothing is unsent\n" : as_columns(rows);
}

/// The worker writes the saved files, and would deadlock if they went to one of its own mounts.
Result<> check_outside_mounts(const std::string& folder) {
  std::string type;
  for (const MountEntry& mount : mount_table()) {
    type = mount.folder == "/" || is_within(folder, mount.folder) ? mount.type : type;
  }
  return type == "fuse.feedline"
             ? fail(ErrorKind::usage, "{} is in a mount of Feedline. Name a folder on a disk",
                    printable(folder))
             : Result<>();
}

}  // namespace

Result<> list_unsent(const Commands& commands, const UnsentArguments& arguments) {
  const UnsentList list =
      FL_TRY(commands.query<UnsentList>(UnsentCommand{.target = FL_TRY(unsent_target(commands, arguments))}));
  fmt::print("{}", arguments.as_json ? unsent_as_json(list) + '\n' : unsent_as_text(list));
  return {};
}

Result<> retry_unsent(const Commands& commands, const UnsentArguments& arguments) {
  return commands.run(UnsentCommand{.target = FL_TRY(unsent_target(commands, arguments)),
                                    .action = UnsentCommand::Action::retry,
                                    .caller = commands.caller()});
}

Result<> discard_unsent(const Commands& commands, const UnsentArguments& arguments) {
  UnsentCommand command{.target = FL_TRY(unsent_target(commands, arguments)),
                        .action = UnsentCommand::Action::discard};
  if (arguments.save_to) {
    command.save_to =
        FL_TRY(commands.parse_path(*arguments.save_to).transform_error(with_context("--save-to")));
    FL_TRY(check_outside_mounts(command.save_to).transform_error(with_context("--save-to")));
  }
  return commands.run(command);
}

}  // namespace feedline
