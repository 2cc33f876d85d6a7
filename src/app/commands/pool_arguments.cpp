#include "app/commands/pool_arguments.h"

#include "base/random.h"

namespace feedline::kubernetes {
namespace {

constexpr std::size_t kMaxPoolName = 40;
constexpr std::size_t kMaxJobName = 52;

/// Parses NAME=VALUE. The value is not trimmed.
Result<std::pair<std::string, std::string>> parse_pair(std::string_view text, const char* flag) {
  const std::size_t equals = text.find('=');
  if (equals == std::string_view::npos || trim(text.substr(0, equals)).empty()) {
    return fail(ErrorKind::usage, "{}: {} is not NAME=VALUE", flag, printable(text));
  }
  return std::pair(std::string(trim(text.substr(0, equals))), std::string(text.substr(equals + 1)));
}

Result<Json> parse_pairs(const std::vector<std::string>& lists, const char* flag) {
  Json pairs;
  for (const std::string& list : lists) {
    for (const std::string_view one : split(trim(list, " ,"), ',')) {
      const auto [name, value] = FL_TRY(parse_pair(one, flag));
      pairs[name] = trim(value);
    }
  }
  return pairs;
}

Result<Json> parse_resources(const PoolArguments& arguments) {
  Json resources = FL_TRY(parse_pairs(arguments.resources, "--resource"));
  if (arguments.cpu) {
    resources["cpu"] = lower_case(trim(*arguments.cpu));
  }
  if (arguments.gpus) {
    resources["nvidia.com/gpu"] = trim(*arguments.gpus);
  }
  if (arguments.memory) {
    const std::uint64_t bytes =
        FL_TRY(parse_size(*arguments.memory).transform_error(with_context("--memory")));
    resources["memory"] = bytes % kMiB == 0 ? format_text("{}Mi", bytes / kMiB) : std::to_string(bytes);
  }
  return resources;
}

/// Reads a taint as `kubectl taint` and `kubectl describe node` write it.
Result<Json> parse_toleration(std::string_view text) {
  const std::size_t colon = std::min(text.find(':'), text.size());
  const std::size_t equals = std::min(text.find('='), colon);
  Json toleration{{"key", trim(text.substr(0, equals))}, {"operator", equals < colon ? "Equal" : "Exists"}};
  if (equals < colon) {
    toleration["value"] = trim(text.substr(equals + 1, colon - equals - 1));
  }
  const std::string effect = lower_case(trim(text.substr(std::min(colon + 1, text.size()))));
  for (const char* known : {"NoSchedule", "PreferNoSchedule", "NoExecute"}) {
    if (effect == lower_case(known)) {
      toleration["effect"] = known;
    }
  }
  if (text_of(toleration, "key").empty() || toleration.contains("effect") == effect.empty()) {
    return fail(ErrorKind::usage, "--toleration: {} is no taint such as sku=gpu:NoSchedule", printable(text));
  }
  return toleration;
}

Result<Json> parse_pool_source(std::string_view text, const PoolArguments& arguments) {
  const auto [folder, source] = trim(text).starts_with('/') ? FL_TRY(parse_pair(text, "--source"))
                                                            : std::pair<std::string, std::string>("", text);
  const bool is_local = lower_case(trim(source)).starts_with("file:");
  const SourceAddress address = is_local
                                    ? SourceAddress{.path = std::string(trim(source, " /"))}
                                    : FL_TRY(parse_address(source).transform_error(with_context("--source")));
  const std::string whole = address.is_whole_hub() ? "hub" : join_path(address.bucket, address.path);
  const std::string last = whole.substr(whole.rfind('/') + 1);
  Json entry{
      {"source", is_local || address.scheme.starts_with("http") ? std::string(trim(source)) : address.text()},
      {"mountPath",
       folder.empty() ? "/data/" + last.substr(0, last.find('@')) : '/' + std::string(trim(folder, "/"))}};
  if (arguments.secret) {
    entry["secretName"] = lower_case(trim(*arguments.secret));
  }
  if (arguments.store && address.is_volume()) {
    entry["attributes"]["store"] = trim(*arguments.store);
  }
  return entry;
}

}  // namespace

Result<std::string> parse_pool_name(std::string_view text, std::string_view kind) {
  std::string name = lower_case(trim(text, " \t\r\n/"));
  const std::size_t limit = kind == "job" ? kMaxJobName : kMaxPoolName;
  if (name.empty() || name.size() > limit || trim(name, "-") != name ||
      name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-") != std::string::npos) {
    return fail(ErrorKind::usage, "{} is no name for a {}. Use up to {} letters, digits and hyphens",
                printable(text), kind, limit);
  }
  return name;
}

Result<Json> parse_pool_spec(const PoolArguments& arguments) {
  if ((arguments.secret || arguments.store) && arguments.sources.empty()) {
    return fail(ErrorKind::usage, "--secret and --store are for the sources that --source names");
  }
  Json spec{{"resources", FL_TRY(parse_resources(arguments))},
            {"nodeSelector", FL_TRY(parse_pairs(arguments.node_selector, "--node-selector"))}};
  if (arguments.min) {
    spec["min"] = *arguments.min;
  }
  if (arguments.max) {
    spec["max"] = *arguments.max;
  }
  for (const auto& [field, name] : {std::pair("serviceAccountName", arguments.service_account),
                                    {"runtimeClassName", arguments.runtime_class},
                                    {"queueName", arguments.queue}}) {
    spec[field] = name ? Json(lower_case(trim(*name))) : Json();
  }
  for (const std::string& list : arguments.tolerations) {
    for (const std::string_view taint : split(trim(list, " ,"), ',')) {
      spec["tolerations"].push_back(FL_TRY(parse_toleration(taint)));
    }
  }
  for (const std::string& name : arguments.pull_secrets) {
    spec["imagePullSecrets"].push_back({{"name", lower_case(trim(name))}});
  }
  for (const std::string& image : arguments.images) {
    spec["images"].push_back(trim(image));
  }
  for (const std::string& source : arguments.sources) {
    spec["sources"].push_back(FL_TRY(parse_pool_source(source, arguments)));
  }
  Json given = Json::object();
  given.merge_patch(spec);  // This drops the nulls.
  return given;
}

Result<JobSubmission> parse_submission(const PoolArguments& arguments) {
  const std::string generated_name = format_text("{}-{:08x}", FL_TRY(parse_pool_name(arguments.name, "pool")),
                                                 static_cast<std::uint32_t>(random_id()));
  JobSubmission submission{
      .name = FL_TRY(parse_pool_name(arguments.job.empty() ? generated_name : arguments.job, "job")),
      .image = std::string(trim(arguments.image)),
      .command = arguments.command,
      .pods = arguments.pods,
      .retries = arguments.retries};
  if (submission.pods == 0 || submission.image.empty()) {
    return fail(ErrorKind::usage, "a job needs an --image, and --pods of 1 or more");
  }
  for (const std::string& text : arguments.variables) {
    const auto [name, value] = FL_TRY(parse_pair(text, "--env"));
    submission.variables[name] = value;
  }
  return submission;
}

}  // namespace feedline::kubernetes
