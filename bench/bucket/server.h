// This folder is feedline-bucket, a stand-in for a cloud bucket with a set delay, a set bandwidth and
// injected faults. Server handles its requests. Tests and benchmarks control it through paths under /-/:
//
//   /-/counts                     the requests and bytes served since the last call, as JSON
//   /-/history                    the changes that clients have made since the last call, in order
//   /-/faults?NAME=VALUE&...      replaces the faults, whose names are those of Faults
//   /-/invent?prefix=&count=&per_folder=
//                                 generates objects of one byte
//   /-/pattern                    sets the Pattern to the request's body
//   /-/repeat                     adds an object that repeats it, for each line "PATH START SIZE" of the body
//   /-/network?delay=&rate=       changes the delay and the rate of each connection
//   /-/tls?pem_file=              also serves TLS on the same port, with that certificate and key
//   /-/rescan                     serves the files that are in its root now, and no others
//   /-/put?path=  /-/delete?path= change an object, with no delay and no fault
#pragma once

#include <atomic>
#include <random>

#include "base/clock.h"
#include "base/mutex.h"
#include "dialects.h"
#include "writes.h"

namespace feedline::bucket {

/// Thread-safe.
class Server {
 public:
  struct NetworkModel {
    Duration delay;
    double bytes_per_second;  ///< The limit of each connection.
    /// The limit for objects' bytes on all connections together. 0 is no limit.
    double total_bytes_per_second;
  };

  Server(const std::string& root, NetworkModel network) : objects_(root), network_(network) {}

  /// Serves requests until the connection is closed.
  void serve(const Fd& socket);

 private:
  struct Faults {
    double errors = 0;       // The share of responses that are 500, 503 or SlowDown.
    double cuts = 0;         // The share of bodies that end early.
    double stalls = 0;       // The share of responses that hang, before their head or in their body.
    double short_pages = 0;  // The share of listing pages with few names, or none.
    unsigned limit = 0;      // The most requests in flight. Further ones get SlowDown.
    std::string keys;        // If not empty, the access keys that are accepted, with commas between.
    std::string expired;     // An access key whose token has expired.
    std::string region;      // If not empty, the one that requests must be signed for.
    std::string archived;    // A path that can't be read.
    std::string denied;      // Writes to paths that start with this are refused.
    double lost = 0;         // The share of writes that take effect and get no response.
    std::string ignored;     // Headers of a write that have no effect, with commas between.
    bool requester_pays = false;
  };

  /// The faults that were chosen for one request. The default is none.
  struct InjectedFault {
    int status = 0;  // If not 0, the request fails with this status and `code`.
    std::string code;
    std::string region;
    bool stall = false;
    bool lost = false;
    double body_share = 1;
    std::uint64_t page_size = 1000;
  };

  struct Body {
    std::string_view text;
    std::vector<FileRange> file_ranges;
    std::uint64_t size = 0;
  };

  // These return whether the connection stays open.
  bool handle(Connection& connection, Request& request);
  bool handle_write(Connection& connection, Request& request, const InjectedFault& fault);
  bool send_object(Connection& connection, Request& request, Dialect dialect, const InjectedFault& fault);
  bool send_error(Connection& connection, const Request& request, int status, std::string_view code,
                  std::string_view headers = "");
  bool send(Connection& connection, const std::string& head, Body body, const InjectedFault& fault);

  void wait_for_total_bandwidth(std::uint64_t bytes);
  std::string control(Request& request);
  void add_repeated(std::string_view lines);
  std::shared_ptr<const Pattern> pattern();
  NetworkModel network();
  TlsContext tls_context();
  InjectedFault choose_fault(Request& request);
  void count(const char* what, std::uint64_t amount = 1);

  Objects objects_;
  Writes writes_{objects_};
  BodyBuffers body_buffers_;
  std::atomic<unsigned> in_flight_ = 0;

  Mutex mutex_;
  std::shared_ptr<const Pattern> pattern_ FL_GUARDED_BY(mutex_);
  TlsContext tls_context_ FL_GUARDED_BY(mutex_);
  NetworkModel network_ FL_GUARDED_BY(mutex_);
  Faults faults_ FL_GUARDED_BY(mutex_);
  // NOLINTNEXTLINE(*-msc*, bugprone-random-generator-seed): faults are repeatable.
  std::mt19937_64 random_ FL_GUARDED_BY(mutex_){0};
  std::map<std::string, std::uint64_t> counts_ FL_GUARDED_BY(mutex_);
  unsigned most_in_flight_ FL_GUARDED_BY(mutex_) = 0;
  Instant link_free_at_ FL_GUARDED_BY(mutex_);
};

}  // namespace feedline::bucket
