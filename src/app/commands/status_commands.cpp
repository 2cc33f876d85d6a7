#include "app/commands/status_commands.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include "app/commands/status_text.h"
#include "control/json_output.h"

namespace feedline {
namespace {

/// Each refresh queries every member of a cluster.
constexpr Duration kMinTopInterval = 100ms;

Result<DaemonStatus> status_if_running(const Commands& commands) {
  return expect<DaemonStatus>(send_command(connect_to_daemon(commands.home()), GetStatus()));
}

/// Redraws the screen in place. Lines that don't fit are left out, since they would scroll it.
std::string as_screen(std::string_view text) {
  winsize window{};
  ::ioctl(STDOUT_FILENO, TIOCGWINSZ, &window);
  const std::size_t columns = window.ws_col > 0 ? window.ws_col : SIZE_MAX;
  const std::size_t height = window.ws_row > 0 ? window.ws_row : SIZE_MAX;
  std::string screen = "\033[H";
  std::size_t rows = 0;
  for (const std::string_view line : split(trim(text), '\n')) {
    rows += 1 + (line.size() / columns);
    if (rows >= height) {
      return screen + "... `feedline status` shows the rest\033[J";
    }
    screen.append(line).append("\033[K\n");
  }
  return screen + "\033[J";
}

/// The link holds a token, and every user can read a program's arguments. So the browser gets a private file
/// that redirects to the link.
Result<> open_in_browser(const std::string& link, const Commands& commands) {
  const std::string file = commands.home().state + "/dashboard.html";
  FL_TRY(replace_file(file, format_text(R"(<!doctype html><meta http-equiv="refresh" content="0; url={}">)",
                                        percent_encode(link, ":/?=[]%"))));
  const Environment environment = commands.caller().environment;
  const std::string browser = variable(environment, {"BROWSER"});
  FL_TRY(ChildProcess::spawn(
             {.arguments = {browser.empty() ? "xdg-open" : browser, file}, .environment = environment}))
      .disown();
  return {};
}

}  // namespace

Result<> show_status(const Commands& commands, const StatusArguments& arguments) {
  const DaemonStatus status = FL_TRY(status_if_running(commands));
  fmt::print("{}", arguments.as_json ? status_as_json(status) + '\n' : status_as_text(status));
  return arguments.needs_worker && !status.problem.empty() ? fail(ErrorKind::failed, "{}", status.problem)
                                                           : Result<>();
}

Result<> show_top(const Commands& commands, const StatusArguments& arguments) {
  const Duration interval =
      FL_TRY(parse_duration(arguments.interval).transform_error(with_context("--interval")));
  if (interval < kMinTopInterval || interval >= kForever) {
    return fail(ErrorKind::usage, "--interval: {} is not a time of at least {}",
                printable(arguments.interval), format_duration(kMinTopInterval));
  }
  const std::uint64_t count =
      arguments.count ? parse_number<std::uint64_t>(trim(*arguments.count)).value_or(0) : UINT64_MAX;
  if (count == 0) {
    return fail(ErrorKind::usage, "--count: {} is not a number from 1",
                printable(arguments.count.value_or("")));
  }
  for (std::uint64_t shown = 0; shown < count; ++shown) {
    std::this_thread::sleep_for(shown > 0 ? interval : 0s);
    // Only the first refresh starts a daemon. Otherwise the daemon couldn't be stopped while `top` runs.
    const DaemonStatus status =
        FL_TRY(shown == 0 ? commands.query<DaemonStatus>(GetStatus()) : status_if_running(commands));
    const std::string text = status_as_text(status);
    fmt::print("{}", ::isatty(STDOUT_FILENO) != 0 ? as_screen(text) : text + '\n');
    std::ignore = std::fflush(stdout);
  }
  return {};
}

Result<> open_dashboard(const Commands& commands, const StatusArguments& arguments) {
  const EndpointInfo endpoint = FL_TRY(commands.query<EndpointInfo>(GetEndpoint()));
  const std::string link =
      format_text("{}/-/dashboard?token={}", endpoint.url, percent_encode(endpoint.monitor_token));
  fmt::print("{}\n", link);
  const bool has_browser =
      !variable(commands.caller().environment, {"BROWSER", "DISPLAY", "WAYLAND_DISPLAY"}).empty();
  const Result<> opened = has_browser && !arguments.no_browser ? open_in_browser(link, commands) : Result<>();
  if (!opened) {
    fmt::print(stderr, "feedline: {}. Open the link yourself\n", opened.error().message);
  }
  return {};
}

}  // namespace feedline
