#include "sources/address/rotated_variables.h"

#include "base/lenient_json.h"
#include "base/units.h"

namespace feedline {

Environment with_rotated_variables(Environment environment) {
  const std::string file = variable(environment, {kRotatedFileVariable});
  const Json latest = parse_json(file.empty() ? "" : read_file(file, kMiB).value_or(""));
  if (!latest.is_object()) {
    return environment;
  }
  for (const auto& [name, value] : latest.items()) {
    if (value.is_null()) {
      environment.erase(name);
    } else {
      environment[name] = text_of(value);
    }
  }
  return environment;
}

}  // namespace feedline
