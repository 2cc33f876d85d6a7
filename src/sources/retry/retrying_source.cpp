#include "sources/retry/retrying_source.h"

#include <atomic>

#include "core/object.h"

namespace feedline {

Result<ListPage> RetryingSource::list(const ListRequest& request, const Cancel& cancel) {
  return retry_query<ListPage>([&](const Cancel& stop) { return inner_->list(request, stop); }, cancel);
}

Result<ObjectInfo> RetryingSource::stat(const std::string& key, const Cancel& cancel) {
  return retry_query<ObjectInfo>([&](const Cancel& stop) { return inner_->stat(key, stop); }, cancel);
}

Result<> RetryingSource::read(const ReadRequest& request, const ByteSink& sink, const Cancel& cancel) {
  RequestWindow::Request in_flight(congestion_.reads(), request.length);
  // The kernel receives the start of a response whether or not we read it, so that is paced before the
  // request.
  const std::uint64_t first_bytes = std::min(request.length, kChunkBytes);
  if (!congestion_.pace_download(first_bytes, cancel)) {
    return cancelled();
  }
  std::atomic<std::uint64_t> received = 0;
  const auto take = [&](std::string_view bytes) -> Result<> {
    const std::uint64_t total = received + bytes.size();
    if (total > first_bytes &&
        !congestion_.pace_download(std::min(bytes.size(), total - first_bytes), cancel)) {
      return cancelled();
    }
    FL_TRY(sink(bytes));
    received = total;
    // The sink's waits count too, so the window shrinks when the disk or the memory is the limit.
    if (total >= first_bytes) {
      in_flight.record_time(first_bytes);
    }
    return {};
  };
  const HedgedAttempt attempt = [&](const OutputGate& gate, const Cancel& stop) -> Result<> {
    ReadRequest rest = request;
    const std::uint64_t skipped = received;
    rest.offset += skipped;
    rest.length -= skipped;
    if (rest.length == 0) {
      return {};
    }
    const ByteSink counted = [&](std::string_view bytes) { return gate([&] { return take(bytes); }); };
    return inner_->read(rest, counted, stop);
  };
  return retry_hedged(attempt, [&] { return received.load(); }, cancel);
}

template <class T>
Result<T> RetryingSource::retry_query(const std::function<Result<T>(const Cancel&)>& query,
                                      const Cancel& cancel) {
  T response;
  const HedgedAttempt attempt = [&](const OutputGate& gate, const Cancel& stop) -> Result<> {
    T received = FL_TRY(query(stop));
    return gate([&]() -> Result<> {
      response = std::move(received);
      return {};
    });
  };
  FL_TRY(retry_hedged(attempt, [] { return 0; }, cancel));
  return response;
}

Result<> RetryingSource::retry_hedged(const HedgedAttempt& attempt,
                                      const std::function<std::uint64_t()>& progress, const Cancel& cancel) {
  const auto hedged = [&](Duration timeout) { return run_hedged(attempt, timeout, congestion_, cancel); };
  return retry(hedged, progress, policy_, congestion_, cancel);
}

}  // namespace feedline
