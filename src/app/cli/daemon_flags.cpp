// The flags of the commands that run the daemon and show its status.
#include "app/cli/flags.h"
#include "app/commands/status_commands.h"

namespace feedline {

void add_status_commands(CommandLine& line) {
  auto& arguments = line.make_storage<StatusArguments>();
  CLI::App& status = line.add("status", "Show the mounts, why their readers wait, the cache and the cluster",
                              "--json", action_of(&show_status, arguments));
  status.add_flag("--json", arguments.as_json, "For programs");
  status.add_flag("--check", arguments.needs_worker, "Exit with 1 unless reads are being served");

  CLI::App& top = line.add("top", "Show the status again and again, until Ctrl-C", "--interval 2s",
                           action_of(&show_top, arguments));
  top.add_option("--interval", arguments.interval, "Between two looks (default: 1s)")->type_name("TIME");
  top.add_option("-n,--count", arguments.count, "End after so many")->type_name("N");

  line.add("dashboard", "Open a page with live plots, and print its link", "--no-browser",
           action_of(&open_dashboard, arguments))
      .add_flag("--no-browser", arguments.no_browser, "Only print the link");
}

void add_daemon_commands(CommandLine& line) {
  auto& arguments = line.make_storage<DoctorArguments>();
  auto& settings = line.make_storage<SettingFlags>();
  CLI::App& doctor = line.add("doctor", "Check this machine, and a source's credentials",
                              "s3://datasets/food101", action_of(&Commands::doctor, arguments));
  CLI::Option* source = doctor.add_option("SOURCE", arguments.source, kSourceHelp);
  doctor
      .add_flag("--write", arguments.writes, "Try all that a writable mount does, in a hidden folder of it")
      ->needs(source);
  add_storage_flags(doctor, arguments.storage);
  line.add("restart", "Replace the worker, while mounts and open files carry on", "", &Commands::restart);
  line.add("stop", "Unmount everything and end the daemon", "", &Commands::stop);

  CLI::App& serve =
      line.add("serve", "Run the daemon in the foreground", "--cache-dir /mnt/nvme/feedline --cache-size 2TB",
               action_of(&Commands::serve, settings));
  const auto add_setting = [&](const SettingSpec& setting) {
    const auto set = [&, name = setting.name](const std::string& value) { settings[name] = value; };
    const std::string flag = format_text("--{}", setting.name);
    if (setting.value == nullptr) {
      serve.add_flag_callback(flag, [set] { set("true"); }, setting.help);
    } else if (setting.is_list) {
      const auto set_all = [set](const std::vector<std::string>& values) {
        std::string list;
        for (const std::string& value : values) {
          list += value + kItemEnd;
        }
        set(list);
      };
      serve.add_option_function<std::vector<std::string>>(flag, set_all, setting.help)
          ->type_name(setting.value)
          ->allow_extra_args(false)
          ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
    } else {
      serve.add_option_function<std::string>(flag, set, setting.help)->type_name(setting.value);
    }
  };
  std::ranges::for_each(setting_specs(), add_setting);
  add_setting({.name = "config", .value = "FILE", .help = "Another config.toml"});
  add_setting({.name = "take-over",
               .value = nullptr,
               .help = "Replace a running daemon, while its mounts and open files carry on"});
}

}  // namespace feedline
