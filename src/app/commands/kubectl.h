#pragma once

#include "kubernetes/api_objects.h"
#include "os/process.h"

namespace feedline {

/// The user's kubectl, which knows every way to log in to a cluster.
class Kubectl {
 public:
  /// An empty `name_space` or `context` is the current one.
  Kubectl(Environment environment, std::string_view name_space, std::string_view context);

  /// Returns what it prints. `input` is its standard input.
  [[nodiscard]] Result<std::string> run(std::vector<std::string> arguments, const Json& input = {}) const;

  [[nodiscard]] Result<Json> get(std::vector<std::string> arguments) const;

  /// What it prints goes to the user at once.
  Result<> show(std::vector<std::string> arguments) const;

 private:
  [[nodiscard]] Result<std::string> launch(ProcessSpec command, const Cancel& cancel = never_cancel) const;

  const Environment environment_;
  std::vector<std::string> common_arguments_{"kubectl"};
};

}  // namespace feedline
