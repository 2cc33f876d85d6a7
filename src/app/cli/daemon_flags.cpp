// The flags of the commands that run the daemon and show its status.
#include "app/cli/flags.h"
#include "app/commands/status_commands.h"

namespace feedline {

void add_status_commands(CommandLine& line) {
  auto& arguments = line.make_storage<StatusArguments>();
  const auto add_one = [&](const char* name, const char* help, const char* example,
                           auto* action) -> CLI::App& {
    return line.add(name, help, example,
                    [&, action](const Commands& commands) { return action(commands, arguments); });
  };
  CLI::App& status = add_one("status", "Show the mounts, why their readers wait, the cache and the cluster",
                             "--json", &show_status);
  status.add_flag("--json", arguments.as_json, "For programs");
  status.add_flag("--check", arguments.needs_worker, "Exit with 1 unless reads are being served");

  CLI::App& top = add_one("top", "Show the status again and again, until Ctrl-C", "--interval 2s", &show_top);
  top.add_option("--interval", arguments.interval, "Between two looks (default: 1s)")->type_name("TIME");
  top.add_option("-n,--count", arguments.count, "End after so many")->type_name("N");

  add_one("dashboard", "Open a page with live plots, and print its link", "--no-browser", &open_dashboard)
      .add_flag("--no-browser", arguments.no_browser, "Only print the link");
}

void add_daemon_commands(CommandLine& line) {
  auto& source = line.make_storage<std::optional<std::string>>();
  auto& settings = line.make_storage<SettingFlags>();
  line.add("doctor", "Check this machine, and a source's credentials", "s3://datasets/food101",
           [&](const Commands& commands) { return commands.doctor(source); })
      .add_option("SOURCE", source, kSourceHelp);
  line.add("restart", "Replace the worker, while mounts and open files carry on", "", &Commands::restart);
  line.add("stop", "Unmount everything and end the daemon", "", &Commands::stop);

  CLI::App& serve =
      line.add("serve", "Run the daemon in the foreground", "--cache-dir /mnt/nvme/feedline --cache-size 2TB",
               [&](const Commands& commands) { return commands.serve(settings); });
  const auto add_setting = [&](const SettingSpec& setting) {
    const auto take = [&, name = setting.name](const std::string& value) { settings[name] = value; };
    const std::string flag = format_text("--{}", setting.name);
    if (setting.value == nullptr) {
      serve.add_flag_callback(flag, [take] { take("true"); }, setting.help);
    } else {
      serve.add_option_function<std::string>(flag, take, setting.help)->type_name(setting.value);
    }
  };
  std::ranges::for_each(setting_specs(), add_setting);
  add_setting({.name = "config", .value = "FILE", .help = "Another config.toml"});
}

}  // namespace feedline
