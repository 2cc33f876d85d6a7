#include "kubernetes/provisioner/class_secrets.h"

#include <map>

namespace feedline::kubernetes {
namespace {

Result<std::string> expand(std::string_view text, const std::map<std::string, std::string>& values) {
  std::string expanded;
  for (std::size_t start = 0; (start = text.find("${")) != std::string_view::npos;) {
    const std::size_t end = text.find('}', start);
    const auto value = values.find(std::string(text.substr(start + 2, end - start - 2)));
    if (end == std::string_view::npos || value == values.end()) {
      return fail(ErrorKind::usage, "{} has no value here", printable(text.substr(start, end - start + 1)));
    }
    expanded.append(text.substr(0, start)).append(value->second);
    text.remove_prefix(end + 1);
  }
  return expanded.append(text);
}

}  // namespace

Result<Json> class_secret_for(const Json& storage_class, const Json& claim, const std::string& volume_name,
                              std::string_view use) {
  std::map<std::string, std::string> values{
      {"pv.name", volume_name}, {"pvc.name", name_of(claim)}, {"pvc.namespace", namespace_of(claim)}};
  const auto field = [&](const char* name) {
    const std::string parameter = format_text("csi.storage.k8s.io/{}-secret-{}", use, name);
    return expand(text_at(storage_class, "parameters", parameter.c_str()), values)
        .transform_error(with_context("the StorageClass's " + parameter));
  };
  // A claim's owner writes its annotations, and must not choose another namespace's Secret with them.
  const std::string name_space = FL_TRY(field("namespace"));
  for (const auto& [key, value] : at(claim, "metadata", "annotations").items()) {
    if (use == "node-publish") {
      values[format_text("pvc.annotations['{}']", key)] = text_of(value);
    }
  }
  const std::string name = FL_TRY(field("name"));
  return name.empty() ? Json() : Json{{"name", name}, {"namespace", name_space}};
}

}  // namespace feedline::kubernetes
