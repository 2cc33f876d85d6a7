#include "app/commands/commands.h"

#include <filesystem>

#include "app/commands/client_variables.h"
#include "app/commands/doctor.h"
#include "app/commands/path_list.h"
#include "app/commands/text_output.h"
#include "app/supervisor/supervisor.h"
#include "base/random.h"
#include "control/cache_folders.h"
#include "control/json_output.h"
#include "frontends/erofs/erofs_mount.h"
#include "frontends/fuse/kernel/mount_point.h"
#include "sources/address/azure_account.h"
#include "sources/address/hub_token.h"
#include "sources/address/web_addresses.h"

namespace feedline {
namespace {

constexpr std::uint64_t kMaxListBytes = 128 * kMiB;

WriteMode write_mode_of(const MountArguments& arguments) {
  if (arguments.write_back) {
    return WriteMode::back;
  }
  return arguments.read_write ? WriteMode::through : WriteMode::none;
}

Result<std::string> read_list(const std::string& path) {
  return read_file(path == "-" ? "/dev/stdin" : path, kMaxListBytes);
}

/// A word such as bucket/key is more likely an address without its scheme.
bool is_meant_as_path(const std::string& text) {
  std::error_code ignored;
  const std::string_view typed = trim(text);
  return !is_source_address(typed) && !typed.empty() &&
         (std::string_view("/.~").contains(typed.front()) || std::filesystem::exists(typed, ignored));
}

void print_summary(const Done& done) {
  if (!done.summary.empty()) {
    fmt::print("{}\n", done.summary);
  }
}

}  // namespace

Result<> apply_storage_flags(Caller& caller, const StorageOptions& typed, std::string_view scheme) {
  const StorageOptions options = FL_TRY(parse_storage_options(typed));
  FL_TRY(scheme.empty() ? Result<>() : check_storage_options(options, scheme));
  set_storage_options(caller.environment, options);
  return {};
}

Result<> Commands::mount(const MountArguments& arguments) const {
  const Mount command{
      .source =
          FL_TRY(with_store_flag(FL_TRY(parse_source(arguments.source, arguments.storage)), arguments.store)),
      .folder = FL_TRY(parse_path(arguments.folder)),
      .ttl = FL_TRY(parse_duration(arguments.ttl).transform_error(with_context("--ttl"))),
      .profile = FL_TRY(parse_profile(arguments.profile).transform_error(with_context("--profile"))),
      .allow_other = arguments.allow_other,
      .writes = write_mode_of(arguments)};
  FL_TRY(run(command));
  if (!arguments.preload) {
    return {};
  }
  return run(StartPreload{.target = {.path = command.folder}, .detach = true})
      .transform_error(with_context(command.folder + " is mounted, but not preloaded"));
}

Result<> Commands::unmount(const std::string& folder) const {
  const std::string path = FL_TRY(parse_path(folder));
  if (connect_to_daemon(home_) || erofs::is_mounted_on(path)) {
    return run(Unmount{path});
  }
  if (!FL_TRY(fuse::remove_if_stale(path))) {
    return fail(ErrorKind::not_found, "cannot unmount {}: no daemon is running for {}", path, home_.state);
  }
  return {};
}

Result<> Commands::preload(const PreloadArguments& arguments) const {
  StartPreload command{
      .target = FL_TRY(with_store_flag(FL_TRY(parse_target(arguments.target)), arguments.store)),
      .detach = arguments.detach,
      .here = arguments.here};
  command.replicas = parse_number<std::uint16_t>(trim(arguments.replicas)).value_or(0);
  if (command.replicas == 0) {
    return fail(ErrorKind::usage, "--replicas: {} is not a number from 1 to {}",
                printable(arguments.replicas), UINT16_MAX);
  }
  if (arguments.pin || arguments.keep_for) {
    command.pinned_until = FL_TRY(parse_keep_for(arguments.keep_for));
  }
  if (arguments.from_list) {
    const std::string text = FL_TRY(read_list(*arguments.from_list));
    command.paths = FL_TRY(parse_path_list(text).transform_error(with_context(*arguments.from_list)));
  }
  if (!arguments.as_json) {
    return run(command);
  }
  const auto print = [](const Progress& progress) {
    fmt::print("{}\n", progress_as_json(progress));
    std::ignore = std::fflush(stdout);
  };
  return query<Done>(command, print).transform([](const Done&) {});
}

Result<> Commands::prefetch(const std::string& target, const std::string& list) const {
  return run(StartPrefetch{
      .target = FL_TRY(parse_target(target)),
      .paths = FL_TRY(parse_paths_in_order(FL_TRY(read_list(list))).transform_error(with_context(list)))});
}

Result<> Commands::add_source(const SourceArguments& arguments) const {
  const NamedSource named{.id = format_text("{:016x}", random_id()),
                          .name = FL_TRY(parse_source_name(arguments.name)),
                          .source = FL_TRY(parse_source(arguments.source, arguments.storage)),
                          .writable = arguments.read_write,
                          .added = WallClock::now()};
  if (named.source.address.is_in_tree()) {
    return fail(ErrorKind::usage, "{} is in the tree of named sources already. Name the store behind it",
                named.source.address.text());
  }
  return run(AddSource{.named = named, .replace = arguments.replace});
}

Result<> Commands::remove_source(const std::string& name) const {
  return run(RemoveSource{FL_TRY(parse_source_name(name))});
}

Result<> Commands::list_sources(bool as_json) const {
  const SourceList list = FL_TRY(query<SourceList>(ListSources()));
  fmt::print("{}", as_json ? sources_as_json(list) + '\n' : sources_as_text(list));
  return {};
}

Result<> Commands::load_table(const TableArguments& arguments) const {
  LoadTable command{.request = FL_TRY(parse_table_arguments(arguments))};
  table::TableAccess& access = command.request.access;
  access.caller = caller();
  if (!arguments.catalog) {
    const Target target = FL_TRY(parse_target(arguments.source));
    command.path = target.path;
    access = {.address = target.address, .caller = target.caller};
  }
  return run(command);
}

Result<> Commands::drop_table(const std::string& name) const {
  return run(DropTable{FL_TRY(parse_name(name, "table"))});
}

Result<> Commands::list_tables(bool as_json) const {
  const TableList list = FL_TRY(query<TableList>(ListTables()));
  fmt::print("{}", as_json ? tables_as_json(list) + '\n' : tables_as_text(list));
  return {};
}

Result<> Commands::env(bool as_json) const {
  const Environment variables = client_variables(FL_TRY(query<EndpointInfo>(GetEndpoint())));
  fmt::print("{}", as_json ? variables_as_json(variables) + '\n' : as_exports(variables));
  return {};
}

Result<> Commands::evict(const std::string& target, const std::optional<std::string>& store) const {
  return run(Evict{FL_TRY(with_store_flag(FL_TRY(parse_target(target)), store))});
}

Result<> Commands::refresh(const std::string& target) const {
  return run(Refresh{FL_TRY(parse_target(target))});
}

Result<> Commands::sync(const std::optional<std::string>& path) const {
  return run(Sync{.target = path ? FL_TRY(parse_target(*path)) : Target()});
}

Result<> Commands::doctor(const DoctorArguments& arguments) const {
  if (!arguments.source) {
    return print_findings(check_machine(home_, environment_));
  }
  const Target target = FL_TRY(parse_source(*arguments.source, arguments.storage));
  std::vector<DoctorFinding> findings = check_machine(home_, environment_);
  const auto add_problem = [&](const Error& error) {
    findings.push_back({Severity::problem, "source", error.message});
  };
  if (!arguments.writes) {
    const Result<Done> tried = query<Done>(TrySource{target});
    tried ? findings.push_back({Severity::ok, "source", tried->summary}) : add_problem(tried.error());
  } else if (const Result<WriteReport> report = query<WriteReport>(TryWriting{target})) {
    for (const WriteReport::Step& step : report->steps) {
      const Severity unless_failed = step.is_limit ? Severity::note : Severity::ok;
      findings.push_back({step.has_failed ? Severity::problem : unless_failed, step.subject, step.text});
    }
  } else {
    add_problem(report.error());
  }
  return print_findings(findings);
}

Result<> Commands::restart() const {
  return run(Restart());
}

Result<> Commands::stop() const {
  Result<ControlChannel> daemon = connect_to_daemon(home_);
  if (!failed_as(daemon, ErrorKind::not_found)) {
    print_summary(FL_TRY(expect<Done>(send_command(std::move(daemon), Stop()))));
  }
  wait_for_daemon_exit(home_);
  return {};
}

Result<> Commands::serve(const SettingFlags& flags) const {
  Settings settings = FL_TRY(load_settings(flags, environment_, home_));
  settings.cache_dir = choose_main_cache_folder(settings.cache_dirs, home_.state);
  return supervise(home_, settings, flags.contains("take-over") ? IfRunning::take_over : IfRunning::fail);
}

Result<> Commands::run(const Message& command) const {
  std::optional<ProgressBar> bar(std::in_place);
  const Done done = FL_TRY(query<Done>(command, [&](const Progress& progress) { bar->show(progress); }));
  bar.reset();  // Clears its line.
  print_summary(done);
  return {};
}

Result<std::optional<SourceAddress>> Commands::parse_store_flag(
    const std::optional<std::string>& text) const {
  if (!text) {
    return std::nullopt;
  }
  const Result<std::string> whole = is_source_address(trim(*text)) ? *text : parse_path(*text);
  return FL_TRY(whole.and_then(parse_repository).transform_error(with_context("--store")));
}

Result<Target> Commands::with_store_flag(Target target, const std::optional<std::string>& store) const {
  if (store && !target.address.is_volume()) {
    return fail(ErrorKind::usage, "--store says where a volume://NAME is. Leave it out");
  }
  target.store = FL_TRY(parse_store_flag(store));
  return target;
}

Caller Commands::caller() const {
  return {.environment = environment_, .directory = resolve_path(".", environment_)};
}

Result<Target> Commands::parse_source(const std::string& text, const StorageOptions& storage) const {
  Target target{.caller = caller()};
  if (const std::optional<Correction> container = container_behind(text)) {
    target.address = FL_TRY(parse_address(container->address));
    FL_TRY(use_azure_account(target.caller.environment, azure_host_in(trim(text))));
  } else {
    target.address =
        FL_TRY(parse_address(is_meant_as_path(text) ? "file://" + FL_TRY(parse_path(text)) : text));
  }
  FL_TRY(apply_storage_flags(target.caller, storage, target.address.scheme));
  if (target.address.scheme == "hf") {
    add_saved_hub_token(target.caller.environment);
  }
  return target;
}

Result<Target> Commands::parse_target(const std::string& text) const {
  return is_source_address(trim(text)) ? parse_source(text) : Target{.path = FL_TRY(parse_path(text))};
}

Result<std::string> Commands::parse_path(const std::string& text) const {
  if (trim(text).empty() || is_source_address(trim(text))) {
    return fail(ErrorKind::usage, "{} is not a path. Name a folder of this machine", printable(text));
  }
  // Leading and trailing spaces are taken for a typing mistake, unless a file of that exact name exists.
  std::error_code ignored;
  return resolve_path(text == trim(text) || std::filesystem::exists(text, ignored) ? text : trim(text),
                      environment_);
}

}  // namespace feedline
