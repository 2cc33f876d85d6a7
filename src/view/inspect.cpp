#include "view/inspect.h"

#include "core/object.h"
#include "sources/address/web_addresses.h"
#include "sources/escaped_names.h"
#include "sources/retry/retrying_source.h"

namespace feedline {
namespace {

/// A user is waiting, and would rather be told of an outage than wait for its end.
constexpr Duration kInspectionTimeout = 6s;
constexpr Duration kInspectionStallTimeout = 2s;

/// Below this size, passthrough saves less than the file's `open` request costs.
constexpr std::uint64_t kLargeObjectBytes = 32 * kMiB;
constexpr std::size_t kManyObjects = 100;

Result<Inspection> inspect_source(Source& source, const SourceAddress& address, IfEmpty if_empty,
                                  const Cancel& cancel) {
  const std::string prefix = as_prefix(address.path);
  const Result<ListPage> top = first_page(source, {.prefix = prefix}, cancel);
  if (top && (!top->objects.empty() || !top->folders.empty())) {
    std::vector<ObjectInfo> seen = top->objects;
    if (!top->folders.empty()) {
      // This listing only helps to choose a profile, so a failure is ignored.
      ListPage beneath = source.list({.prefix = prefix, .recursive = true}, cancel).value_or({});
      seen.append_range(beneath.objects);
    }
    const auto is_small = [](const ObjectInfo& object) { return object.size < kLargeObjectBytes; };
    return Inspection{.only_small_files = seen.size() >= kManyObjects && std::ranges::all_of(seen, is_small)};
  }
  if (!address.path.empty() && (top || failed_as(top, ErrorKind::denied))) {
    const Result<ObjectInfo> object = source.stat(address.path, cancel);
    if (object) {
      return Inspection{.single_object = true};
    }
    // Without the right to list, S3 denies what is missing.
    const bool may_be_missing = object.error().kind == ErrorKind::not_found ||
                                (object.error().kind == ErrorKind::denied && address.scheme == "s3");
    if (top && !may_be_missing) {
      return std::unexpected(object.error());
    }
  }
  FL_TRY(top);
  if (if_empty == IfEmpty::accept) {
    return Inspection();
  }
  return fail(ErrorKind::not_found,
              "there is nothing there. Check the spelling, in which letter case counts");
}

Result<std::string> read_a_byte(Source& source, const SourceAddress& address, const Cancel& cancel) {
  const std::vector<ObjectInfo> objects =
      FL_TRY(inspect_source(source, address, IfEmpty::fail, cancel)).single_object
          ? std::vector{FL_TRY(source.stat(address.path, cancel))}
          : FL_TRY(first_page(source, {.prefix = as_prefix(address.path), .recursive = true}, cancel))
                .objects;
  const auto object = std::ranges::find_if(objects, [&](const ObjectInfo& listed) {
    // What follows the prefix is not escaped, so it must not look as if it were.
    return listed.size > 0 &&
           !has_escapes(listed.key.substr(std::min(address.path.size(), listed.key.size())));
  });
  if (object == objects.end()) {
    return "";
  }
  const ReadRequest request{
      .key = object->key, .version = object->version, .size = object->size, .length = 1};
  const ByteSink discard = [](std::string_view) { return Result<>(); };
  FL_TRY(source.read(request, discard, cancel).transform_error(with_context(printable(object->key))));
  return object->key;
}

/// Opens the source, and runs `probe` on it with a timeout of a few seconds.
template <class T>
Result<T> probe_with_timeout(
    const SourceAddress& address, const Caller& caller, SharedSourceState& shared, const Cancel& cancel,
    const std::function<Result<T>(Source&, const SourceIdentity&, const Cancel&)>& probe) {
  const Instant deadline = SteadyClock::now() + kInspectionTimeout;
  // If only a download can tell a file's size, the timeout is extended for as long as bytes arrive.
  const auto is_arriving = [&] {
    return address.scheme.starts_with("http") &&
           SteadyClock::now() - shared.spools.last_progress() < kInspectionStallTimeout;
  };
  const Cancel stop = [&] { return (SteadyClock::now() > deadline && !is_arriving()) || cancel(); };
  Result<T> result =
      open_source(address, caller, std::nullopt, shared, stop).and_then([&](OpenedSource opened) {
        RetryingSource source(with_escaped_names(std::move(opened.source)),
                              {.stall_timeout = kInspectionStallTimeout});
        return probe(source, opened.identity, stop);
      });
  if (failed_as(result, ErrorKind::cancelled) && !cancel()) {
    result = fail(ErrorKind::unavailable, "{}. Check the endpoint and the network", result.error().message);
  }
  if (const std::optional<Correction> bucket =
          address.scheme.starts_with("http") ? bucket_behind(address) : std::nullopt;
      bucket && (failed_as(result, ErrorKind::denied) || failed_as(result, ErrorKind::not_found))) {
    result.error().message += ". Is it a folder, or does it need your credentials? " + bucket->advice();
  }
  return result.transform_error(with_context(address.text()));
}

}  // namespace

Result<Inspection> inspect(const SourceAddress& address, const Caller& caller, SharedSourceState& shared,
                           const Cancel& cancel, IfEmpty if_empty) {
  const auto probe = [&](Source& source, const SourceIdentity& identity,
                         const Cancel& stop) -> Result<Inspection> {
    Inspection seen = FL_TRY(inspect_source(source, address, if_empty, stop));
    seen.identity = identity;
    return seen;
  };
  return probe_with_timeout<Inspection>(address, caller, shared, cancel, probe);
}

Result<std::string> try_reading(const SourceAddress& address, const Caller& caller, SharedSourceState& shared,
                                const Cancel& cancel) {
  const auto probe = [&](Source& source, const SourceIdentity&, const Cancel& stop) {
    return read_a_byte(source, address, stop);
  };
  return probe_with_timeout<std::string>(address, caller, shared, cancel, probe);
}

}  // namespace feedline
