#include "app/cli/flags.h"
#include "app/commands/pool_commands.h"

namespace feedline {
namespace {

using kubernetes::PoolArguments;

void add_pool_spec(CLI::App& command, PoolArguments& arguments) {
  command.add_option("--min", arguments.min, "Slots that are held even while idle")->type_name("N");
  command.add_option("--max", arguments.max, "The most slots at once")->type_name("N");
  command.add_option("--gpus", arguments.gpus, "NVIDIA GPUs of a slot")->type_name("N");
  command.add_option("--cpu", arguments.cpu, "Processors of a slot, such as 8 or 500m")->type_name("N");
  command.add_option("--memory", arguments.memory, "Memory of a slot")->type_name("SIZE");
  add_repeated_flag(command, "--resource", arguments.resources, "Any other resource of a slot",
                    "NAME=AMOUNT");
  add_repeated_flag(command, "--node-selector", arguments.node_selector, "Only nodes with this label",
                    "LABEL=VALUE");
  add_repeated_flag(command, "--toleration", arguments.tolerations, "Also nodes with this taint",
                    "KEY[=VALUE][:EFFECT]");
  add_repeated_flag(command, "--pull-secret", arguments.pull_secrets, "A Secret with a registry's login",
                    "NAME");
  command.add_option("--runtime-class", arguments.runtime_class, "feedline, for preloaded images")
      ->type_name("NAME");
  command.add_option("--queue", arguments.queue, "The LocalQueue of Kueue that admits its Pods")
      ->type_name("NAME");
  add_repeated_flag(command, "--image", arguments.images, "An image to keep warm", "REF");
  add_repeated_flag(command, "--source", arguments.sources,
                    "A source or a volume to keep warm, which jobs find in DIR or beneath /data",
                    "[DIR=]SOURCE");
  command.add_option("--secret", arguments.secret, "The Secret with those sources' credentials")
      ->type_name("NAME");
  command.add_option("--store", arguments.store, "The bucket that holds those volumes")->type_name("SOURCE");
  command.add_option("--service-account", arguments.service_account, "That of its Pods")->type_name("NAME");
}

}  // namespace

void add_pool_commands(CommandLine& line) {
  auto& arguments = line.make_storage<PoolArguments>();
  CLI::App& pool =
      line.add_group("pool", "Keep machines of a Kubernetes cluster warm, and queue jobs for them",
                     "create a100 --min 2 --max 8 --gpus 1");
  const auto add_command = [&](const char* name, const char* help, const char* example,
                               auto* action) -> CLI::App& {
    CLI::App& command = line.add_to(pool, name, help, example, action_of(action, arguments));
    command.add_option("-n,--namespace", arguments.name_space, "Another than kubectl's current one")
        ->type_name("NAME");
    command.add_option("--context", arguments.context, "Another than kubectl's current one")
        ->type_name("NAME");
    if (action != &kubernetes::list_pools) {
      command.add_option("NAME", arguments.name, "Of the pool")->required();
    }
    return command;
  };
  CLI::App& create = add_command(
      "create", "Make a pool",
      "a100 --min 2 --max 8 --gpus 1 --image pytorch/pytorch --source /data=s3://datasets/food101",
      &kubernetes::create_pool);
  add_pool_spec(create, arguments);
  create.get_option("--min")->required();
  create.get_option("--max")->required();
  add_pool_spec(
      add_command("update", "Change a pool. Running jobs go on", "a100 --max 16", &kubernetes::update_pool),
      arguments);

  CLI::App& submit =
      add_command("submit", "Queue a job, and print its name",
                  "a100 --image pytorch/pytorch --pods 2 -- python train.py", &kubernetes::submit_job);
  submit.add_option("--image", arguments.image, "The job's container image")->type_name("REF")->required();
  submit.add_option("--pods", arguments.pods, "How many slots it takes, all at once (default: 1)")
      ->type_name("N");
  submit.add_option("--name", arguments.job, "Of the job")->type_name("NAME");
  add_repeated_flag(submit, "--env", arguments.variables, "A variable of its Pods", "NAME=VALUE");
  submit.add_option("--retries", arguments.retries, "How many failed Pods are replaced (default: 0)")
      ->type_name("N");
  submit.add_flag("-f,--follow", arguments.follow, "Print its log, and exit with 1 if it fails");
  submit.add_flag("--dry-run", arguments.dry_run, "Print the Job, to be changed and given to kubectl");
  line.capture_after_dashes(pool, arguments.command);
  submit.usage("feedline pool submit NAME --image REF [OPTIONS] [-- COMMAND...]");

  add_command("list", "Show the pools", "--json", &kubernetes::list_pools)
      .add_flag("--json", arguments.as_json, "For programs");
  add_command("show", "Show a pool and its jobs", "a100", &kubernetes::show_pool)
      .add_flag("--json", arguments.as_json, "For programs");
  CLI::App& logs = add_command("logs", "Print the log of a job, or of a pool's newest", "a100 --follow",
                               &kubernetes::show_logs);
  logs.add_option("JOB", arguments.job);
  logs.add_flag("-f,--follow", arguments.follow, "Until its end, and exit with 1 if it fails");
  add_command("reboot", "Replace the idle slots, and warm them again", "a100", &kubernetes::reboot_pool);
  add_command("delete", "Remove a pool, with its jobs", "a100", &kubernetes::delete_pool)
      .add_flag("--force", arguments.force, "Also if jobs are queued or running");
}

}  // namespace feedline
