#include "app/worker/table_handler.h"

#include <filesystem>

#include "app/worker/cluster_handler.h"
#include "base/log.h"

namespace feedline {
namespace {

constexpr Duration kLoadProgressInterval = 100ms;

std::string summary_of(const table::TableSummary& loaded) {
  return format_text("Loaded {} of {} as {} ({}{}{})", count_of(loaded.rows, "row"), loaded.source,
                     loaded.name, format_size(loaded.bytes),
                     loaded.snapshot ? format_text(", snapshot {}", *loaded.snapshot) : "",
                     loaded.members > 1 ? ", on " + count_of(loaded.members, "member") : "");
}

Done with_missed_members(std::string summary, const std::vector<std::string>& missed) {
  return {missed.empty() ? std::move(summary) : summary + '\n' + describe_members("Left out", missed)};
}

}  // namespace

TableHandler::TableHandler(Cache& cache, const Settings& settings, const std::string& state_folder)
    : setup_{.cache = cache, .settings = settings, .folder = state_folder + "/tables"},
      library_("feedline-tables.so") {}

void TableHandler::listen(const EndpointInfo& endpoint, Fd listener) {
  setup_.endpoint = endpoint;
  const auto service_or_null = [this] {
    const Result<TableService*> started = service();
    if (!started) {
      log::error("{}", started.error().message);
    }
    return started.value_or(nullptr);
  };
  acceptor_.emplace(std::move(listener), [service_or_null](Fd connection) {
    if (TableService* tables = service_or_null()) {
      tables->adopt(std::move(connection));
    }
  });
  if (has_tables()) {
    starter_ = std::jthread(service_or_null);
  }
}

Result<TableService*> TableHandler::service() {
  const MutexLock lock(mutex_);
  if (!service_) {
    service_ = FL_TRY(FL_TRY(library_.find<TableService::Start>(TableService::kStartSymbol))(setup_));
  }
  return service_.get();
}

Result<Done> TableHandler::load(const table::LoadRequest& request, const ControlChannel& channel) {
  TableService& tables = *FL_TRY(service());
  const std::string source = request.access.text();
  table::LoadProgress progress;
  const PeriodicTask reporter(kLoadProgressInterval, [&] {
    channel.try_send(Progress{.source = source,
                              .files = progress.files,
                              .bytes = progress.bytes,
                              .done_bytes = progress.done_bytes,
                              .surveyed = progress.bytes > 0});
  });
  std::atomic<bool> hung_up = false;
  const PeriodicTask watcher(kCancelPoll, [&] { hung_up = channel.is_closed(); });
  const table::LoadResult loaded =
      FL_TRY(tables.load(request, progress, [&] { return hung_up.load(); }).transform_error([&](Error error) {
        return with_context(format_text("cannot load the table {}{}", request.name,
                                        error.message.contains(source) ? "" : " from " + source))(
            std::move(error));
      }));
  std::string summary = summary_of(loaded.summary);
  log::info("{}", summary);
  for (const std::string& note : loaded.notes) {
    log::info("{}", note);
    summary += '\n' + note;
  }
  return with_missed_members(std::move(summary), loaded.left_out);
}

Result<Done> TableHandler::drop(const std::string& name, const Cancel& cancel) {
  return with_missed_members("Dropped " + name, FL_TRY(FL_TRY(service())->drop(name, cancel)));
}

Result<TableList> TableHandler::list() {
  return has_tables() ? TableList{FL_TRY(service())->list()} : TableList();
}

Result<TableHealth> TableHandler::check(const CheckTable& command, const Cancel& cancel) {
  const Result<> readable = FL_TRY(service())->check(command.name, command.caller, cancel);
  return TableHealth{readable ? "" : readable.error().message};
}

bool TableHandler::has_tables() const {
  std::error_code missing;
  return !std::filesystem::is_empty(setup_.folder, missing) && !missing;
}

}  // namespace feedline
