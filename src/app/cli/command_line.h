#pragma once

#include <CLI/CLI.hpp>

#include "app/commands/commands.h"

namespace feedline {

/// Holds the declared commands, and parses the program's arguments into one action. It wraps CLI11.
class CommandLine {
 public:
  using Action = std::function<Result<>(const Commands&)>;

  CommandLine();

  /// Allocates a variable for CLI11 to parse into. It lives as long as the CommandLine.
  template <class Arguments>
  Arguments& make_storage() {
    return *static_cast<Arguments*>(storage_.emplace_back(std::make_shared<Arguments>()).get());
  }

  /// Declares a command. `example` is what follows the command's name in the help's example.
  CLI::App& add(const char* name, const char* help, const char* example, Action action) {
    return add_to(app_, name, help, example, std::move(action));
  }
  CLI::App& add_group(const char* name, const char* help, const char* example);
  CLI::App& add_to(CLI::App& parent, const char* name, const char* help, const char* example, Action action);

  /// Stores the arguments after `--` in `words`. They bypass CLI11, which would take a word in brackets for a
  /// list. With `needs_dashes` false, they may also begin at the first argument, unless that is a flag.
  void capture_after_dashes(const CLI::App& group, std::vector<std::string>& words,
                            bool needs_dashes = true) {
    after_dashes_[group.get_name()] = {.words = &words, .needs_dashes = needs_dashes};
  }

  /// `words` begin with the program's name. If they select no action, the help or the mistake is printed, and
  /// the error value says whether the program should exit with success.
  std::expected<Action, bool> parse(std::vector<std::string> words);

  [[nodiscard]] const CLI::App& app() const { return app_; }

 private:
  struct Capture {
    std::vector<std::string>* words;
    bool needs_dashes;
  };

  CLI::App app_;
  Action chosen_;
  std::vector<std::shared_ptr<void>> storage_;
  std::map<std::string, Capture> after_dashes_;
};

/// An action that calls a method of Commands, or a function that takes Commands first. The arguments are held
/// by reference, since they are parsed later.
CommandLine::Action action_of(auto command, const auto&... arguments) {
  return [command, &arguments...](const Commands& commands) {
    return std::invoke(command, commands, arguments...);
  };
}

/// Declares a flag that may be given several times.
void add_repeated_flag(CLI::App& command, const char* flag, std::vector<std::string>& values,
                       const char* help, const char* form);

}  // namespace feedline
