#include "app/commands/kubectl.h"

#include <sys/mman.h>
#include <unistd.h>

#include "base/thread_group.h"

namespace feedline::kubernetes {

Kubectl::Kubectl(Environment environment, std::string_view name_space, std::string_view context)
    : environment_(std::move(environment)) {
  if (!trim(name_space).empty()) {
    common_arguments_.push_back("--namespace=" + lower_case(trim(name_space)));
  }
  if (!trim(context).empty()) {
    common_arguments_.push_back(format_text("--context={}", trim(context)));
  }
}

Result<std::string> Kubectl::run(std::vector<std::string> arguments, const Json& input) const {
  const Fd file(::memfd_create("manifest", MFD_CLOEXEC));
  std::string text;
  try {
    text = input.dump();
  } catch (const Json::type_error&) {
    return fail(ErrorKind::usage, "Kubernetes takes only UTF-8, and an argument is not");
  }
  FL_TRY(write_at(file, text, 0));
  return launch({.arguments = std::move(arguments), .descriptors = {{STDIN_FILENO, file.get()}}});
}

Result<Json> Kubectl::get(std::vector<std::string> arguments) const {
  arguments.insert(arguments.begin(), {"get", "--output=json"});
  return parse_json(FL_TRY(launch({.arguments = std::move(arguments)})));
}

std::vector<Result<>> Kubectl::show(const std::vector<std::vector<std::string>>& commands,
                                    std::size_t concurrency, const Cancel& cancel) const {
  std::ignore = std::fflush(stdout);
  std::vector<Result<>> outcomes(commands.size());
  std::ignore = parallel_for(commands.size(), concurrency, [&](std::size_t index) {
    outcomes[index] =
        launch({.arguments = commands[index], .descriptors = {{STDOUT_FILENO, STDOUT_FILENO}}}, cancel)
            .transform([](const std::string&) {});
    return Result<>();
  });
  return outcomes;
}

Result<std::string> Kubectl::launch(ProcessSpec command, const Cancel& cancel) const {
  command.arguments.insert_range(command.arguments.begin(), common_arguments_);
  command.environment = environment_;
  command.directory = ".";
  return run_program(std::move(command), cancel).transform_error([](Error error) {
    if (error.kind == ErrorKind::not_found) {
      return Error{.message = "pools are reached through kubectl, which is not on the PATH. Install it"};
    }
    if (error.message.contains("resource type \"warmpools")) {
      return Error{.message =
                       "this cluster has no Feedline. An administrator installs it with the Helm chart"};
    }
    error.kind = error.message.contains("(NotFound)") ? ErrorKind::not_found : error.kind;
    error.kind = error.message.contains(" is invalid: ") ? ErrorKind::usage : error.kind;
    return error;
  });
}

}  // namespace feedline::kubernetes
