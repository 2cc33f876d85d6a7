#include "control/control_channel.h"

#include <gtest/gtest.h>
#include <sys/socket.h>

#include "os/unix_socket.h"

namespace feedline {
namespace {

/// The daemon's responses are queued before the call, so the tests need no second thread.
class ControlCall : public testing::Test {
 protected:
  std::pair<Fd, Fd> sockets = socket_pair(SOCK_STREAM).value();
  ControlChannel client{std::move(sockets.first)};
  ControlChannel daemon{std::move(sockets.second)};
};

TEST_F(ControlCall, PassesEachProgressOnAndReturnsTheFinalResponse) {
  daemon.try_send(Progress{.done_bytes = 1});
  daemon.try_send(Progress{.done_bytes = 2});
  daemon.try_send(Done{"all"});
  std::vector<std::uint64_t> seen;
  const auto record = [&](const Progress& progress) { seen.push_back(progress.done_bytes); };

  EXPECT_EQ(expect<Done>(client.call(Unmount{"/data"}, never_cancel, {}, record)).value().summary, "all");
  EXPECT_EQ(seen, (std::vector<std::uint64_t>{1, 2}));
  EXPECT_EQ(expect<Unmount>(daemon.receive(never_cancel)).value().folder, "/data");
}

TEST_F(ControlCall, IsCancelledEvenWhileProgressArrives) {
  daemon.try_send(Progress());
  daemon.try_send(Done());
  bool has_progress = false;
  const auto record = [&](const Progress&) { has_progress = true; };

  EXPECT_TRUE(failed_as(client.call(Sync(), [&] { return has_progress; }, {}, record), ErrorKind::cancelled));
}

TEST_F(ControlCall, FailsAsUnavailableOnceTheOtherSideHasGone) {
  daemon = ControlChannel(Fd());

  EXPECT_TRUE(failed_as(client.call(Sync(), never_cancel), ErrorKind::unavailable));
}

}  // namespace
}  // namespace feedline
