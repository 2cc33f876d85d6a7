#include "app/cli/command_line.h"

namespace feedline {

CommandLine::CommandLine()
    : app_(
          "Feedline keeps GPUs fed: it caches distant storage, and serves it as a folder, as S3 and as Arrow "
          "Flight.",
          "feedline") {
  app_.set_version_flag("--version", "feedline " FEEDLINE_VERSION);
  app_.footer("Example: feedline mount s3://datasets/food101 ~/food101");
  app_.ignore_case();
  app_.require_subcommand(0, 1);
  app_.option_defaults()->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
}

CLI::App& CommandLine::add_group(const char* name, const char* help, const char* example) {
  return *app_.add_subcommand(name, help)
              ->footer(format_text("Example: feedline {} {}", name, example))
              ->require_subcommand(1);
}

CLI::App& CommandLine::add_to(CLI::App& parent, const char* name, const char* help, const char* example,
                              Action action) {
  CLI::App* command = parent.add_subcommand(name, help);
  command->footer(format_text("Example: feedline {}{} {}", &parent == &app_ ? "" : parent.get_name() + ' ',
                              name, example));
  // A subcommand's callback runs before its parent's, so the first action wins.
  command->callback([this, action = std::move(action)] { chosen_ = chosen_ ? chosen_ : action; });
  return *command;
}

std::expected<CommandLine::Action, bool> CommandLine::parse(std::vector<std::string> words) {
  if (const auto capture = after_dashes_.find(words.size() > 2 ? lower_case(words[1]) : "");
      capture != after_dashes_.end()) {
    if (!capture->second.needs_dashes && !words[2].starts_with('-')) {
      words.insert(words.begin() + 2, "--");
    }
    if (const auto dashes = std::ranges::find(words, "--"); dashes != words.end()) {
      capture->second.words->assign(dashes + 1, words.end());
      words.erase(dashes, words.end());
    }
  }
  try {
    app_.parse(std::vector(words.rbegin(), words.rend() - 1));
  } catch (const CLI::ParseError& error) {
    return std::unexpected(app_.exit(error) == 0);
  }
  if (!chosen_) {
    fmt::print(stderr, "{}", app_.help());
    return std::unexpected(false);
  }
  return chosen_;
}

void add_repeated_flag(CLI::App& command, const char* flag, std::vector<std::string>& values,
                       const char* help, const char* form) {
  command.add_option(flag, values, help)
      ->type_name(form)
      ->allow_extra_args(false)
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
}

}  // namespace feedline
