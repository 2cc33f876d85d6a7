#include "formats/table/shelf.h"

#include <unistd.h>

#include <filesystem>
#include <ranges>

#include "base/hash.h"
#include "base/log.h"
#include "base/packing.h"
#include "formats/table/request_fields.h"
#include "sources/caller_variables.h"

namespace feedline::table {
namespace {

constexpr std::string_view kPlanEnding = ".plan";
constexpr std::string_view kNameEnding = ".name";
constexpr std::array<std::string_view, 1> kSummaryFormat{"table-name-1"};

constexpr Duration kOldPlanLife = 24h;
constexpr std::size_t kMaxOldPlansOfAName = 8;
constexpr Duration kMappingLife = 60s;

Result<> save_checked(const std::string& path, const std::string& bytes) {
  return replace_file(path, pack(hash64(bytes)) + bytes);
}

/// Adds to the variables of a table's source those with which its catalog is asked.
Environment with_catalog_variables(Environment variables, const Access& access) {
  if (!access.catalog.url.empty()) {
    variables.merge(variables_matching(access.caller.environment, std::array{"FEEDLINE_CATALOG_*"}));
  }
  return variables;
}

Environment variables_to_keep_for(const Access& access) {
  return with_catalog_variables(variables_to_keep(access.caller, access.address.scheme), access);
}

}  // namespace

Access access_to_share(Access access) {
  access.caller.environment =
      with_catalog_variables(variables_to_share(access.caller.environment, access.address.scheme), access);
  return access;
}

std::string encode_plan_to_share(Plan plan) {
  plan.access = access_to_share(std::move(plan.access));
  return encode_plan(plan);
}

std::string encode_summary(const Summary& summary) {
  return encode_named(std::variant<Summary>(summary), kSummaryFormat);
}

Result<Summary> decode_summary(std::string_view bytes) {
  return std::get<Summary>(FL_TRY(decode_named<std::variant<Summary>>(bytes, kSummaryFormat)));
}

Shelf::Shelf(Workshop& workshop, std::string folder) : workshop_(workshop), folder_(std::move(folder)) {
  std::error_code error;
  for (std::filesystem::directory_iterator it(folder_, error); it != std::filesystem::end(it);
       it.increment(error)) {
    if (const Result<> taken = take_file(it->path()); !taken) {
      log::warning("cannot read {}: {}. Load its table again", it->path().native(), taken.error().message);
    }
  }
}

Result<> Shelf::take_file(const std::string& path) {
  if (path.ends_with(".new")) {
    ::unlink(path.c_str());  // A crash left this draft, which may hold secrets.
  }
  if (!path.ends_with(kPlanEnding) && !path.ends_with(kNameEnding)) {
    return {};
  }
  const std::string whole = FL_TRY(read_file(path, 2 * kMaxPlanBytes));
  std::string_view bytes = whole;
  if (const auto hash = unpack<std::uint64_t>(bytes); hash != hash64(bytes)) {
    return fail(ErrorKind::failed, "it is damaged");
  }
  if (path.ends_with(kNameEnding)) {
    const Summary summary = FL_TRY(decode_summary(bytes));
    names_[summary.name] = summary;
  } else {
    Plan plan = FL_TRY(decode_plan(bytes));
    // Earlier releases stored the command's whole environment.
    if (Environment kept = variables_to_keep_for(plan.access); kept != plan.access.caller.environment) {
      plan.access.caller.environment = std::move(kept);
      if (const Result<> saved = save_checked(path, encode_plan(plan)); !saved) {
        log::warning("cannot remove unneeded variables from {}: {}", path, saved.error().message);
      }
    }
    const std::shared_ptr<Table> table = FL_TRY(Table::open(workshop_, std::move(plan)));
    plans_[table->plan().id].table = table;
  }
  return {};
}

Result<std::shared_ptr<Table>> Shelf::put(Plan plan) {
  plan.access.caller.environment = variables_to_keep_for(plan.access);
  const std::string bytes = encode_plan(plan);
  if (bytes.size() > kMaxPlanBytes) {
    return fail(ErrorKind::too_large,
                "its files and deletes take more than {} to describe. Compact it, or narrow it with --filter",
                format_size(kMaxPlanBytes));
  }
  std::shared_ptr<Table> table = FL_TRY(Table::open(workshop_, std::move(plan)));
  const MutexLock lock(mutex_);
  FL_TRY(make_private_folder(folder_));
  FL_TRY(save_checked(path_of(table->plan().id, kPlanEnding), bytes));
  plans_[table->plan().id] = {.table = table};
  return table;
}

Result<std::shared_ptr<Table>> Shelf::put_received(std::string_view bytes) {
  Plan plan = FL_TRY(decode_plan(bytes));
  plan.access = access_to_share(std::move(plan.access));  // An earlier release sends all variables.
  // A credential helper's variables never travel, so this member keeps those that it has for the plan.
  if (const std::shared_ptr<Table> held = with_id(plan.id);
      held && access_to_share(held->plan().access).caller.environment == plan.access.caller.environment) {
    plan.access.caller.environment = held->plan().access.caller.environment;
  }
  return put(std::move(plan));
}

std::shared_ptr<Table> Shelf::with_id(const std::string& id, Use use) {
  const MutexLock lock(mutex_);
  const auto found = plans_.find(id);
  if (found == plans_.end()) {
    return nullptr;
  }
  found->second.may_have_pins = found->second.may_have_pins || use == Use::pinning;
  return lend(found->second);
}

std::shared_ptr<Table> Shelf::with_version(const std::string& name, const std::string& version) {
  const MutexLock lock(mutex_);
  for (auto& [id, kept] : plans_) {
    if (kept.table->plan().name == name && kept.table->plan().version == version && !kept.is_dropped) {
      return lend(kept);
    }
  }
  return nullptr;
}

std::shared_ptr<Table> Shelf::lend(Kept& kept) {
  kept.used = SteadyClock::now();
  return kept.is_dropped ? nullptr : kept.table;
}

Result<> Shelf::set_current(const Summary& summary) {
  const MutexLock lock(mutex_);
  FL_TRY(make_private_folder(folder_));
  FL_TRY(save_checked(path_of(summary.name, kNameEnding), encode_summary(summary)));
  names_[summary.name] = summary;
  if (const auto found = plans_.find(summary.plan); found != plans_.end()) {
    found->second = {.table = found->second.table};
  }
  return {};
}

Result<> Shelf::drop(const std::string& name) {
  const MutexLock lock(mutex_);
  if (::unlink(path_of(name, kNameEnding).c_str()) != 0 && errno != ENOENT) {
    return fail_errno("cannot remove {}", path_of(name, kNameEnding));
  }
  names_.erase(name);
  for (auto& [id, kept] : plans_) {
    kept.is_dropped = kept.is_dropped || kept.table->plan().name == name;
  }
  return {};
}

std::optional<Summary> Shelf::current(const std::string& name) {
  const MutexLock lock(mutex_);
  const auto found = names_.find(name);
  return found == names_.end() ? std::nullopt : std::optional(found->second);
}

std::vector<Summary> Shelf::all_current() {
  const MutexLock lock(mutex_);
  return names_ | std::views::values | std::ranges::to<std::vector>();
}

void Shelf::tidy() {
  const MutexLock lock(mutex_);
  std::vector<Kept*> idle;
  for (auto& [id, kept] : plans_) {
    kept.table->tidy(kMappingLife);
    const auto named = names_.find(kept.table->plan().name);
    if (kept.table.use_count() == 1 && (named == names_.end() || named->second.plan != id)) {
      idle.push_back(&kept);
    }
  }
  std::ranges::sort(idle, std::greater(), &Kept::used);
  std::map<std::string, std::size_t> counts;
  for (Kept* kept : idle) {
    const std::string id = kept->table->plan().id;
    if (kept->is_dropped || ++counts[kept->table->plan().name] > kMaxOldPlansOfAName ||
        SteadyClock::now() - kept->used > kOldPlanLife) {
      // The plan goes last, since only it leads to the pieces.
      kept->table->evict();
      workshop_.cache().flush();
      ::unlink(path_of(id, kPlanEnding).c_str());
      plans_.erase(id);
    } else if (std::exchange(kept->may_have_pins, false)) {
      kept->table->set_pins({}, {});
    }
  }
}

std::string Shelf::path_of(const std::string& stem, std::string_view ending) const {
  return format_text("{}/{}{}", folder_, percent_encode(stem), ending);
}

}  // namespace feedline::table
