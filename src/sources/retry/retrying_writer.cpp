#include "sources/retry/retrying_writer.h"

#include "base/units.h"
#include "sources/rest/rest.h"

namespace feedline {
namespace {

/// An object store responds to a write only once it is durable, and sends nothing while it copies.
constexpr Duration kWriteStallTimeout = 10s;
constexpr Duration kCopyStallTimeout = 60s;

/// Returns `result`, after calling `on_lost_response` if the failed attempt may still have created the
/// object. That includes a cancelled attempt, which may have stalled.
Result<std::string> report_lost_response(const Destination& to, Result<std::string> result) {
  const bool is_unknown =
      failed_as(result, ErrorKind::unavailable) || failed_as(result, ErrorKind::cancelled);
  if (is_unknown && !is_checksum_mismatch(result.error()) && to.on_lost_response) {
    to.on_lost_response();
  }
  return result;
}

}  // namespace

template <class Write, class Response>
Response RetryingWriter::with_retries(Duration stall_timeout, const Payload& bytes, const Cancel& cancel,
                                      const Write& write) {
  const UploadAdmission::Slot slot = FL_TRY(admission_.admit(bytes.size, cancel));
  Response response;
  RequestWindow::Request in_flight(congestion_.uploads(), bytes.size);
  const auto attempt = [&](Duration attempt_timeout) -> Result<> {
    Instant last_progress = congestion_.now();
    Result<> last_read;
    const auto read = [&](std::uint64_t offset, std::span<char> out) {
      last_read = congestion_.pace_upload(out.size(), cancel) ? bytes.read(offset, out) : cancelled();
      last_progress = congestion_.now();
      return last_read;
    };
    response = write({.size = bytes.size, .read = read},
                     [&] { return congestion_.now() - last_progress > attempt_timeout || cancel(); });
    if (!response && !last_read) {
      // The payload failed, and not the source. That ends the retries, and is not reported to congestion
      // control.
      response = std::unexpected(last_read.error());
      return {};
    }
    if (failed_as(response, ErrorKind::cancelled) && !cancel()) {
      response = fail(ErrorKind::unavailable, "no answer for {}", format_duration(attempt_timeout));
    }
    Result<> result = response ? Result<>() : std::unexpected(response.error());
    record_result(result);
    return result;
  };
  const RetryPolicy policy{.timeout = timeout_, .stall_timeout = stall_timeout};
  FL_TRY(retry(attempt, [] { return 0; }, policy, congestion_, cancel));
  if (response && bytes.size > 0) {
    in_flight.record_time(bytes.size);
  }
  return response;
}

void RetryingWriter::record_result(const Result<>& result) {
  const ErrorKind kind = result ? ErrorKind::failed : result.error().kind;
  if (kind == ErrorKind::unavailable) {
    congestion_.on_request();
  } else if (kind == ErrorKind::throttled) {
    congestion_.on_throttled();
  } else if (kind != ErrorKind::cancelled) {
    congestion_.on_untimed_response();
  }
}

Result<std::string> RetryingWriter::put(const Destination& to, const Payload& bytes, const Cancel& cancel) {
  return with_retries(kWriteStallTimeout, bytes, cancel, [&](const Payload& watched, const Cancel& stop) {
    return report_lost_response(to, inner_.put(to, watched, stop));
  });
}

Result<std::string> RetryingWriter::copy(const Destination& to, const ReadRequest& original,
                                         const Cancel& cancel) {
  return with_retries(kCopyStallTimeout, {}, cancel, [&](const Payload&, const Cancel& stop) {
    return report_lost_response(to, inner_.copy(to, original, stop));
  });
}

Result<> RetryingWriter::remove(const std::string& key, const std::string& version, const Cancel& cancel) {
  return with_retries(kWriteStallTimeout, {}, cancel,
                      [&](const Payload&, const Cancel& stop) { return inner_.remove(key, version, stop); });
}

Result<std::set<std::string>> RetryingWriter::remove_many(std::span<const Removal> objects,
                                                          const Cancel& cancel) {
  return with_retries(kCopyStallTimeout, {}, cancel,
                      [&](const Payload&, const Cancel& stop) { return inner_.remove_many(objects, stop); });
}

Result<std::string> RetryingWriter::begin_upload(const Destination& to, const Cancel& cancel) {
  return with_retries(kWriteStallTimeout, {}, cancel,
                      [&](const Payload&, const Cancel& stop) { return inner_.begin_upload(to, stop); });
}

Result<std::string> RetryingWriter::put_part(const Destination& to, const UploadPart& part,
                                             const Payload& bytes, const Cancel& cancel) {
  return with_retries(kWriteStallTimeout, bytes, cancel, [&](const Payload& watched, const Cancel& stop) {
    return inner_.put_part(to, part, watched, stop);
  });
}

Result<std::string> RetryingWriter::copy_part(const Destination& to, const UploadPart& part,
                                              const ReadRequest& original, const Cancel& cancel) {
  return with_retries(kCopyStallTimeout, {}, cancel, [&](const Payload&, const Cancel& stop) {
    return inner_.copy_part(to, part, original, stop);
  });
}

Result<std::string> RetryingWriter::finish_upload(const Destination& to, const std::string& upload,
                                                  const std::vector<std::string>& tags, std::uint64_t size,
                                                  const Cancel& cancel) {
  return with_retries(kCopyStallTimeout, {}, cancel, [&](const Payload&, const Cancel& stop) {
    return report_lost_response(to, inner_.finish_upload(to, upload, tags, size, stop));
  });
}

Result<> RetryingWriter::abort_upload(const Destination& to, const std::string& upload,
                                      const Cancel& cancel) {
  return with_retries(kWriteStallTimeout, {}, cancel, [&](const Payload&, const Cancel& stop) {
    return inner_.abort_upload(to, upload, stop);
  });
}

}  // namespace feedline
