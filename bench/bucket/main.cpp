// feedline-bucket ROOT HOST:PORT DELAY RATE [TOTAL]: a stand-in for a cloud bucket, for tests and benchmarks.
//
// It serves each folder of ROOT as a bucket. It waits DELAY before each response, and sends RATE bytes a
// second on each connection, and TOTAL on all together. With PORT 0 it takes a free port. It prints the port
// once it listens.
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <csignal>

#include "base/thread_group.h"
#include "base/units.h"
#include "net/tcp.h"
#include "os/process.h"
#include "server.h"

namespace feedline::bucket {
namespace {

Result<> serve(std::span<char*> arguments) {
  if (arguments.size() != 5 && arguments.size() != 6) {
    return fail(ErrorKind::usage, "usage: feedline-bucket ROOT HOST:PORT DELAY RATE [TOTAL]");
  }
  Server server(arguments[1], {.delay = FL_TRY(parse_duration(arguments[3])),
                               .bytes_per_second = static_cast<double>(FL_TRY(parse_size(arguments[4]))),
                               .total_bytes_per_second = static_cast<double>(
                                   arguments.size() > 5 ? FL_TRY(parse_size(arguments[5])) : 0)});
  const ListeningSocket listening =
      FL_TRY(listen_tcp(FL_TRY(parse_host_and_port(arguments[2])), ListenScope::any));
  const Fd& listener = listening.socket;
  const int on = 1;
  ::setsockopt(listener.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  ::fcntl(listener.get(), F_SETFL, 0);
  fmt::print("{}\n", listening.port);
  std::ignore = std::fflush(stdout);
  for (ThreadGroup connections;;) {
    connections.spawn(
        [&server, socket = Fd(::accept(listener.get(), nullptr, nullptr))] { server.serve(socket); });
  }
}

}  // namespace
}  // namespace feedline::bucket

int main(int count, char** arguments) {
  std::ignore = std::signal(SIGPIPE, SIG_IGN);
  feedline::raise_descriptor_limit();
  fmt::print(stderr, "{}\n",
             feedline::bucket::serve({arguments, static_cast<std::size_t>(count)}).error().message);
  return 1;
}
