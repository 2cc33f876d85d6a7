#include "app/worker/named_sources.h"

#include "base/log.h"
#include "control/control_channel.h"
#include "sources/address/caller_variables.h"

namespace feedline {
namespace {

constexpr std::uint64_t kMaxFileBytes = 256 * kMiB;

Result<std::vector<NamedSource>> load_named_sources(const std::string& path) {
  const Result<SourceList> list = expect<SourceList>(read_file(path, kMaxFileBytes).and_then(decode_message));
  if (!list && list.error().kind != ErrorKind::not_found) {
    return fail(
        ErrorKind::failed,
        "the named sources in {} cannot be read. Restore or delete the file, and run `feedline restart`",
        path);
  }
  return list.value_or({}).sources;
}

auto has_current_name(const std::string& name) {
  return [&name](const NamedSource& source) { return !source.retired && source.name == name; };
}

std::unexpected<Error> no_source_named(const std::string& name) {
  return fail(ErrorKind::not_found, "there is no source named {}. `feedline source list` shows them",
              printable(name));
}

}  // namespace

NamedSource with_subpath(NamedSource named, const std::string& path) {
  named.source.address.path = join_path(named.source.address.path, named.single_object ? "" : path);
  return named;
}

NamedSources::NamedSources(std::string path) : path_(std::move(path)), sources_(load_named_sources(path_)) {
  if (!sources_) {
    log::error("{}", sources_.error().message);
    return;
  }
  // Earlier releases stored the command's whole environment.
  bool has_changed = false;
  for (NamedSource& named : *sources_) {
    has_changed |= drop_unneeded_variables(named.source.caller, named.source.address.scheme);
  }
  if (const Result<> saved = has_changed ? save(*sources_) : Result<>(); !saved) {
    log::warning("cannot remove unneeded variables from {}: {}", path_, saved.error().message);
  }
}

Result<> NamedSources::check(const AddSource& command) {
  const MutexLock lock(mutex_);
  return check_locked(command);
}

Result<> NamedSources::add(const AddSource& command) {
  const MutexLock lock(mutex_);
  FL_TRY(check_locked(command));
  std::vector<NamedSource> sources = *sources_;
  // The command is repeated if a worker dies during it.
  std::erase_if(sources, [&](const NamedSource& source) { return source.id == command.named.id; });
  if (const auto old = std::ranges::find_if(sources, has_current_name(command.named.name));
      old != sources.end()) {
    old->retired = true;
  }
  Target& added = sources.emplace_back(command.named).source;
  drop_unneeded_variables(added.caller, added.address.scheme);
  std::ranges::stable_sort(sources, {}, &NamedSource::name);
  return save(std::move(sources));
}

Result<> NamedSources::remove(const std::string& name) {
  const MutexLock lock(mutex_);
  std::vector<NamedSource> sources = FL_TRY(sources_);
  const auto old = std::ranges::find_if(sources, has_current_name(name));
  if (old == sources.end()) {
    return no_source_named(name);
  }
  old->retired = true;
  return save(std::move(sources));
}

Result<std::vector<NamedSource>> NamedSources::current() {
  const MutexLock lock(mutex_);
  std::vector<NamedSource> sources = FL_TRY(sources_);
  std::erase_if(sources, std::mem_fn(&NamedSource::retired));
  return sources;
}

Result<NamedSource> NamedSources::find_by_id(const std::string& id) {
  const MutexLock lock(mutex_);
  if (!sources_) {
    return std::unexpected(sources_.error());
  }
  const auto found = std::ranges::find(*sources_, id, &NamedSource::id);
  return found != sources_->end() ? Result<NamedSource>(*found)
                                  : fail(ErrorKind::not_found, "it is no source any more");
}

Result<std::vector<NamedSource>> NamedSources::resolve(const Target& target) {
  if (!target.address.is_in_tree()) {
    return std::vector{NamedSource{.source = target}};
  }
  std::vector<NamedSource> sources = FL_TRY(current());
  if (target.address.bucket.empty()) {
    return sources;
  }
  const auto found = std::ranges::find_if(sources, has_current_name(target.address.bucket));
  if (found == sources.end()) {
    return no_source_named(target.address.bucket);
  }
  return std::vector{with_subpath(*found, target.address.path)};
}

Result<Target> NamedSources::resolve_one(const Target& target, const char* refusal) {
  if (target.address.is_in_tree() && target.address.bucket.empty()) {
    return fail(ErrorKind::usage, "{}", refusal);
  }
  return FL_TRY(resolve(target)).front().source;
}

bool NamedSources::has_retired() {
  const MutexLock lock(mutex_);
  return sources_ && std::ranges::any_of(*sources_, &NamedSource::retired);
}

void NamedSources::drop_retired_except(const std::set<std::string>& in_use) {
  const MutexLock lock(mutex_);
  std::vector<NamedSource> sources = sources_.value_or({});
  if (std::erase_if(sources, [&](const NamedSource& source) {
        return source.retired && !in_use.contains(source.id);
      }) > 0) {
    std::ignore = save(std::move(sources));  // The next call tries again.
  }
}

Result<> NamedSources::check_locked(const AddSource& command) const {
  if (!sources_) {
    return std::unexpected(sources_.error());
  }
  const auto old = std::ranges::find_if(*sources_, has_current_name(command.named.name));
  if (old != sources_->end() && !command.replace && old->id != command.named.id) {
    return fail(ErrorKind::exists, "the name {} is taken by {}. Choose another, or add --replace", old->name,
                old->source.address.text());
  }
  if (old == sources_->end() &&
      std::ranges::count(*sources_, false, &NamedSource::retired) >= std::ptrdiff_t{kMaxSources}) {
    return fail(ErrorKind::too_large, "one daemon has at most {} named sources. Remove another", kMaxSources);
  }
  return {};
}

Result<> NamedSources::save(std::vector<NamedSource> sources) {
  FL_TRY(replace_file(path_, encode_message(SourceList{sources})));
  sources_ = std::move(sources);
  return {};
}

}  // namespace feedline
