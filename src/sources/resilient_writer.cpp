#include "sources/resilient_writer.h"

#include "base/units.h"
#include "sources/rest.h"

namespace feedline {
namespace {

/// A store answers a write only once it is durable, and is silent while it copies.
constexpr Duration kStallLimit = 10s;
constexpr Duration kCopyStallLimit = 60s;

/// Passes on the outcome of one attempt to make the destination. One that is cancelled may have stalled.
Result<std::string> note_lost_answer(const Destination& to, Result<std::string> outcome) {
  const bool may_be_made =
      !outcome && !is_checksum_mismatch(outcome.error()) &&
      (outcome.error().kind == ErrorKind::unavailable || outcome.error().kind == ErrorKind::cancelled);
  if (may_be_made && to.on_lost_answer) {
    to.on_lost_answer();
  }
  return outcome;
}

}  // namespace

template <class Call>
auto ResilientWriter::persist(Duration stall_limit, const Payload& bytes, const Cancel& cancel,
                              const Call& call) -> std::invoke_result_t<Call, const Payload&, const Cancel&> {
  std::invoke_result_t<Call, const Payload&, const Cancel&> answer;
  const auto once = [&](Duration limit) -> Result<> {
    Instant moved = SteadyClock::now();
    Result<> last_read;
    const auto read = [&](std::uint64_t offset, std::span<char> out) {
      last_read = bytes.read(offset, out);
      moved = SteadyClock::now();
      return last_read;
    };
    answer = call({.size = bytes.size, .read = read},
                  [&] { return SteadyClock::now() - moved > limit || cancel(); });
    if (!answer && !last_read) {
      // The fault is not the store's, so it ends the retries, and says nothing about the store's health.
      answer = std::unexpected(last_read.error());
      return {};
    }
    if (!answer && answer.error().kind == ErrorKind::cancelled && !cancel()) {
      answer = fail(ErrorKind::unavailable, "no answer for {}", format_duration(limit));
    }
    Result<> outcome = answer ? Result<>() : std::unexpected(answer.error());
    report(outcome);
    return outcome;
  };
  FL_TRY(retry(once, [] { return 0; }, {.patience = patience_, .stall_limit = stall_limit}, health_, cancel));
  return answer;
}

void ResilientWriter::report(const Result<>& outcome) {
  const ErrorKind kind = outcome ? ErrorKind::failed : outcome.error().kind;
  if (kind == ErrorKind::unavailable) {
    health_.asked();
  } else if (kind == ErrorKind::throttled) {
    health_.throttled();
  } else if (kind != ErrorKind::cancelled) {
    health_.heard();
  }
}

Result<std::string> ResilientWriter::put(const Destination& to, const Payload& bytes, const Cancel& cancel) {
  return persist(kStallLimit, bytes, cancel, [&](const Payload& watched, const Cancel& stop) {
    return note_lost_answer(to, inner_.put(to, watched, stop));
  });
}

Result<std::string> ResilientWriter::copy(const Destination& to, const ReadRequest& original,
                                          const Cancel& cancel) {
  return persist(kCopyStallLimit, {}, cancel, [&](const Payload&, const Cancel& stop) {
    return note_lost_answer(to, inner_.copy(to, original, stop));
  });
}

Result<> ResilientWriter::remove(const std::string& key, const std::string& version, const Cancel& cancel) {
  return persist(kStallLimit, {}, cancel,
                 [&](const Payload&, const Cancel& stop) { return inner_.remove(key, version, stop); });
}

Result<std::string> ResilientWriter::begin_upload(const Destination& to, const Cancel& cancel) {
  return persist(kStallLimit, {}, cancel,
                 [&](const Payload&, const Cancel& stop) { return inner_.begin_upload(to, stop); });
}

Result<std::string> ResilientWriter::put_part(const Destination& to, const Part& part, const Payload& bytes,
                                              const Cancel& cancel) {
  return persist(kStallLimit, bytes, cancel, [&](const Payload& watched, const Cancel& stop) {
    return inner_.put_part(to, part, watched, stop);
  });
}

Result<std::string> ResilientWriter::copy_part(const Destination& to, const Part& part,
                                               const ReadRequest& original, const Cancel& cancel) {
  return persist(kCopyStallLimit, {}, cancel, [&](const Payload&, const Cancel& stop) {
    return inner_.copy_part(to, part, original, stop);
  });
}

Result<std::string> ResilientWriter::finish_upload(const Destination& to, const std::string& upload,
                                                   const std::vector<std::string>& tags, std::uint64_t size,
                                                   const Cancel& cancel) {
  return persist(kCopyStallLimit, {}, cancel, [&](const Payload&, const Cancel& stop) {
    return note_lost_answer(to, inner_.finish_upload(to, upload, tags, size, stop));
  });
}

Result<> ResilientWriter::abort_upload(const Destination& to, const std::string& upload,
                                       const Cancel& cancel) {
  return persist(kStallLimit, {}, cancel,
                 [&](const Payload&, const Cancel& stop) { return inner_.abort_upload(to, upload, stop); });
}

}  // namespace feedline
