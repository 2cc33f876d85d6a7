#include "net/acceptor.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include "base/cancel.h"
#include "os/unix_socket.h"

namespace feedline {
namespace {

/// How often the thread checks for a stop request. It delays the destructor, and no connection.
constexpr Duration kAcceptPoll = 500ms;

}  // namespace

Acceptor::Acceptor(Fd listener, std::function<void(Fd)> on_connection)
    : thread_([listener = std::move(listener),
               on_connection = std::move(on_connection)](const std::stop_token& stop) {
        while (!stop.stop_requested()) {
          if (poll_one(listener, POLLIN, kAcceptPoll) == 0) {
            continue;
          }
          if (Fd connection(::accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
              connection) {
            const int on = 1;
            ::setsockopt(connection.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
            on_connection(std::move(connection));
          } else if (errno == EMFILE || errno == ENFILE) {
            std::this_thread::sleep_for(kCancelPoll);
          }
        }
      }) {}

}  // namespace feedline
