#pragma once

#include <CLI/CLI.hpp>

#include "app/commands/commands.h"

namespace feedline {

/// The commands that can be typed, and which of them was.
class CommandLine {
 public:
  using Action = std::function<Result<>(const Commands&)>;

  CommandLine();

  /// A place for arguments, which lasts as long as this does.
  template <class Arguments>
  Arguments& make_storage() {
    return *static_cast<Arguments*>(storage_.emplace_back(std::make_shared<Arguments>()).get());
  }

  /// `example` is what follows the name.
  CLI::App& add(const char* name, const char* help, const char* example, Action action) {
    return add_to(app_, name, help, example, std::move(action));
  }
  CLI::App& add_group(const char* name, const char* help, const char* example);
  CLI::App& add_to(CLI::App& parent, const char* name, const char* help, const char* example, Action action);

  /// They are kept from CLI11, which would take a word in brackets for a list.
  void capture_after_dashes(const CLI::App& group, std::vector<std::string>& words) {
    after_dashes_[group.get_name()] = &words;
  }

  /// `words` begin with the program's name. If they ask for no action, it prints the help or the mistake,
  /// and the error is whether all is well.
  std::expected<Action, bool> parse(std::vector<std::string> words);

  [[nodiscard]] const CLI::App& app() const { return app_; }

 private:
  CLI::App app_;
  Action chosen_;
  std::vector<std::shared_ptr<void>> storage_;
  std::map<std::string, std::vector<std::string>*> after_dashes_;
};

/// A flag that can be repeated.
void add_repeated_flag(CLI::App& command, const char* flag, std::vector<std::string>& values,
                       const char* help, const char* form);

}  // namespace feedline
