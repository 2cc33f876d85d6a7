#pragma once

#include "kubernetes/api_objects.h"
#include "os/process.h"

namespace feedline::kubernetes {

/// Runs the user's kubectl, which supports every method of logging in to a cluster.
class Kubectl {
 public:
  /// An empty `name_space` or `context` is the current one.
  Kubectl(Environment environment, std::string_view name_space, std::string_view context);

  /// Returns kubectl's output. `input` is its standard input.
  [[nodiscard]] Result<std::string> run(std::vector<std::string> arguments, const Json& input = {}) const;

  [[nodiscard]] Result<Json> get(std::vector<std::string> arguments) const;

  /// Lets kubectl print straight to standard output, and returns each command's outcome. Up to `concurrency`
  /// commands run at once.
  [[nodiscard]] std::vector<Result<>> show(const std::vector<std::vector<std::string>>& commands,
                                           std::size_t concurrency, const Cancel& cancel) const;

 private:
  [[nodiscard]] Result<std::string> launch(ProcessSpec command, const Cancel& cancel = never_cancel) const;

  const Environment environment_;
  std::vector<std::string> common_arguments_{"kubectl"};
};

}  // namespace feedline::kubernetes
