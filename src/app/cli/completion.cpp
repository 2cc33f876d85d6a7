// Shell completion. The scripts ask the program itself for the candidates, so they never go out of date.
#include "app/cli/flags.h"

namespace feedline {
namespace {

// If there is no candidate, each shell completes file names.
constexpr std::string_view kBashScript = R"sh(_feedline() {
  local IFS=' '
  mapfile -t COMPREPLY < <("$1" completion bash "--next= ${COMP_WORDS[*]:1:COMP_CWORD-1} $2" 2>/dev/null)
}
complete -o default -F _feedline feedline
)sh";

constexpr std::string_view kZshScript = R"sh(#compdef feedline
_feedline() {
  local -a offers=(${(f)"$(${words[1]} completion zsh "--next= ${(j: :)words[2,CURRENT-1]} $PREFIX" 2>/dev/null)"})
  if (( $#offers )); then compadd -a offers; else _files; fi
}
if [[ $funcstack[1] == _feedline ]]; then _feedline; else compdef _feedline feedline; fi
)sh";

constexpr std::string_view kFishScript = R"sh(function __feedline_offers
    set -l words (commandline -opc)
    set -l typed (commandline -ct)
    $words[1] completion fish "--next= $words[2..] $typed" 2>/dev/null
end
complete -c feedline -a '(__feedline_offers)'
)sh";

/// The last of `typed` is the word that is being completed.
std::vector<std::string> completions_for(const CLI::App& root, const std::vector<std::string_view>& typed) {
  const CLI::App* command = &root;
  for (const std::string_view word : std::span(typed).first(typed.size() - 1)) {
    const auto named =
        command->get_subcommands([&](const CLI::App* one) { return one->get_name() == lower_case(word); });
    command = named.empty() ? command : named.front();
  }
  std::vector<std::string> completions;
  for (const CLI::App* next : command->get_subcommands({})) {
    completions.push_back(next->get_name());
  }
  for (const CLI::Option* option : command->get_options()) {
    if (typed.back().starts_with('-') && !option->get_lnames().empty() && !option->get_group().empty()) {
      completions.push_back("--" + option->get_lnames().front());
    }
  }
  std::erase_if(completions,
                [&](const std::string& candidate) { return !candidate.starts_with(typed.back()); });
  return completions;
}

Result<> print_script(std::string_view shell) {
  const std::map<std::string, std::string_view> scripts = {
      {"bash", kBashScript}, {"zsh", kZshScript}, {"fish", kFishScript}};
  const auto script = scripts.find(lower_case(trim(shell)));
  if (script == scripts.end()) {
    return fail(ErrorKind::usage, "{} is none of bash, zsh and fish", printable(shell));
  }
  fmt::print("{}", script->second);
  return {};
}

}  // namespace

void add_completion_command(CommandLine& line) {
  auto& shell = line.make_storage<std::string>();
  auto& typed = line.make_storage<std::optional<std::string>>();
  const auto complete = [&](const Commands&) -> Result<> {
    if (!typed) {
      return print_script(shell);
    }
    for (const std::string& candidate : completions_for(line.app(), split(' ' + *typed, ' '))) {
      fmt::print("{}\n", candidate);
    }
    return {};
  };
  CLI::App& completion =
      line.add("completion", "Print the script with which a shell completes these commands",
               "bash > /etc/bash_completion.d/feedline", complete);
  completion.add_option("SHELL", shell, "bash, zsh or fish")->required();
  completion.add_option("--next", typed, "The words so far")->group("");
}

}  // namespace feedline
