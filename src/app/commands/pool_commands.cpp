#include "app/commands/pool_commands.h"

#include "app/commands/kubectl.h"
#include "app/commands/pool_arguments.h"
#include "app/commands/pool_logs.h"
#include "app/commands/text_output.h"

namespace feedline::kubernetes {
namespace {

constexpr const char* kPools = "warmpools.feedline.io";

Kubectl kubectl_for(const Commands& commands, const PoolArguments& arguments) {
  return {commands.caller().environment, arguments.name_space, arguments.context};
}

/// One pool, in the user's cluster.
struct RemotePool {
  Kubectl kubectl;
  std::string name;

  static Result<RemotePool> named(const Commands& commands, const PoolArguments& arguments) {
    const std::string pool = FL_TRY(parse_pool_name(arguments.name, "pool"));
    return RemotePool{kubectl_for(commands, arguments), pool};
  }

  [[nodiscard]] Result<Json> resource() const { return explain_if_missing(kubectl.get({kPools, name})); }

  /// The pool's jobs, in queue order.
  [[nodiscard]] Result<std::vector<Json>> jobs() const {
    const Json list = FL_TRY(kubectl.get({"jobs", format_text("--selector={}={}", kPoolLabel, name)}));
    std::vector<Json> all = at(list, "items");
    std::ranges::sort(all, is_earlier);
    return all;
  }

  Result<> change(const Json& changes, const char* summary) const {
    FL_TRY(explain_if_missing(
        kubectl.run({"patch", kPools, name, "--type=merge", "--patch-file=/dev/stdin"}, changes)));
    fmt::println("{} {}", summary, name);
    return {};
  }

  template <class Output>
  [[nodiscard]] Result<Output> explain_if_missing(Result<Output> output) const {
    if (failed_as(output, ErrorKind::not_found)) {
      return fail(ErrorKind::not_found,
                  "there is no pool {} in this namespace. `feedline pool list` shows them", name);
    }
    return output;
  }
};

Json summary_of(const Json& pool) {
  Json summary{{"name", name_of(pool)},
               {"ready", has_condition(pool, "Ready")},
               {"problem", text_at(condition_of(pool, "Ready"), "message")}};
  for (const char* field : {"min", "max", "resources"}) {
    summary[field] = at(pool, "spec", field);
  }
  for (const char* field : {"images", "sources"}) {
    summary[field] = at(pool, "spec").value(field, Json::array());
  }
  for (const char* field : {"used", "idle", "warm", "queued"}) {
    summary[field] = count_at(pool, "status", field);
  }
  return summary;
}

std::vector<std::string> row_of(const Json& summary) {
  const auto field = [&](const char* name) { return text_of(summary, name); };
  return {field("name"),
          format_text("{} to {} slots", field("min"), field("max")),
          field("used") + " used",
          field("warm") + " warm",
          field("queued") + " queued",
          field("problem")};
}

}  // namespace

Result<> create_pool(const Commands& commands, const PoolArguments& arguments) {
  const RemotePool pool = FL_TRY(RemotePool::named(commands, arguments));
  Json spec = FL_TRY(parse_pool_spec(arguments));
  if (arguments.gpus) {
    spec["tolerations"].push_back({{"key", "nvidia.com/gpu"}, {"operator", "Exists"}});
  }
  const Json resource{
      {"apiVersion", kApiVersion}, {"kind", "WarmPool"}, {"metadata", {{"name", pool.name}}}, {"spec", spec}};
  FL_TRY(pool.kubectl.run({"create", "--validate=false", "--filename=-"}, resource));
  fmt::println("Created {0}. `feedline pool show {0}` says when it is warm", pool.name);
  return {};
}

Result<> update_pool(const Commands& commands, const PoolArguments& arguments) {
  return FL_TRY(RemotePool::named(commands, arguments))
      .change({{"spec", FL_TRY(parse_pool_spec(arguments))}}, "Updated");
}

Result<> reboot_pool(const Commands& commands, const PoolArguments& arguments) {
  const std::string now = std::to_string(WallClock::now().time_since_epoch().count());
  return FL_TRY(RemotePool::named(commands, arguments))
      .change({{"metadata", {{"annotations", {{kRebootAnnotation, now}}}}}}, "Replacing the idle slots of");
}

Result<> submit_job(const Commands& commands, const PoolArguments& arguments) {
  const RemotePool pool = FL_TRY(RemotePool::named(commands, arguments));
  const JobSubmission submission = FL_TRY(parse_submission(arguments));
  const Json resource = FL_TRY(pool.resource());
  const Json job = job_for(resource, submission);
  if (const std::string reason = refusal_reason(job, resource); !reason.empty()) {
    return fail(ErrorKind::too_large,
                "the job could never run: {}. Ask for less, or raise --max with `feedline pool update`",
                reason);
  }
  if (arguments.dry_run) {
    fmt::println("{}", job.dump(2, ' ', false, Json::error_handler_t::replace));
    return {};
  }
  FL_TRY(pool.kubectl.run({"create", "--validate=false", "--filename=-"}, job));
  fmt::println(arguments.follow ? stderr : stdout, "{}", submission.name);
  return arguments.follow ? print_logs(pool.kubectl, job, true) : Result<>();
}

Result<> list_pools(const Commands& commands, const PoolArguments& arguments) {
  const Json list = FL_TRY(kubectl_for(commands, arguments).get({kPools}));
  Json summaries = Json::array();
  std::vector<std::vector<std::string>> rows;
  for (const Json& pool : at(list, "items")) {
    rows.push_back(row_of(summaries.emplace_back(summary_of(pool))));
  }
  fmt::print("{}", arguments.as_json ? summaries.dump(2) + '\n' : as_columns(rows));
  return {};
}

Result<> show_pool(const Commands& commands, const PoolArguments& arguments) {
  const RemotePool pool = FL_TRY(RemotePool::named(commands, arguments));
  Json summary = summary_of(FL_TRY(pool.resource()));
  std::vector<std::vector<std::string>> rows;
  for (const auto& [resource, amount] : at(summary, "resources").items()) {
    rows.push_back({"Slot", resource, text_of(amount)});
  }
  for (const Json& image : at(summary, "images")) {
    rows.push_back({"Image", text_of(image), ""});
  }
  for (const Json& source : at(summary, "sources")) {
    rows.push_back({"Source", text_of(source, "source"), "on " + text_of(source, "mountPath")});
  }
  summary["jobs"] = Json::array();
  for (const Json& job : FL_TRY(pool.jobs())) {
    const std::string_view state = name_of(state_of(job));
    summary["jobs"].push_back({{"name", name_of(job)},
                               {"state", state},
                               {"pods", slots_needed(job)},
                               {"submitted", at(job, "metadata", "creationTimestamp")},
                               {"problem", problem_of(job)}});
    rows.push_back({"Job", name_of(job),
                    format_text("{}, {}  {}", state, count_of(slots_needed(job), "Pod"), problem_of(job))});
  }
  fmt::print("{}",
             arguments.as_json ? summary.dump(2) + '\n' : as_columns({row_of(summary)}) + as_columns(rows));
  return {};
}

Result<> show_logs(const Commands& commands, const PoolArguments& arguments) {
  const Kubectl kubectl = kubectl_for(commands, arguments);
  const std::string name =
      FL_TRY(parse_pool_name(arguments.job.empty() ? arguments.name : arguments.job, "job"));
  if (const Result<RemotePool> pool = RemotePool::named(commands, arguments); pool && arguments.job.empty()) {
    if (const std::vector<Json> jobs = FL_TRY(pool->jobs()); !jobs.empty()) {
      return print_logs(kubectl, jobs.back(), arguments.follow);
    }
  }
  const Result<Json> job = kubectl.get({"job", name});
  if (failed_as(job, ErrorKind::not_found)) {
    return fail(ErrorKind::not_found,
                "{} is neither a job nor a pool that has one. `feedline pool show` lists a pool's jobs",
                name);
  }
  return print_logs(kubectl, FL_TRY(job), arguments.follow);
}

Result<> delete_pool(const Commands& commands, const PoolArguments& arguments) {
  const RemotePool pool = FL_TRY(RemotePool::named(commands, arguments));
  FL_TRY(pool.resource());
  const auto unfinished = std::ranges::count_if(FL_TRY(pool.jobs()), std::not_fn(has_ended));
  if (unfinished > 0 && !arguments.force) {
    return fail(ErrorKind::not_empty, "the pool {} has {}. Wait, or end them with --force", pool.name,
                count_of(unfinished, "unfinished job"));
  }
  FL_TRY(pool.kubectl.run({"delete", kPools, pool.name}));
  fmt::println("Deleted {}, with its jobs and their logs", pool.name);
  return {};
}

}  // namespace feedline::kubernetes
