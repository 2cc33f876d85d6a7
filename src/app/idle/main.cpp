// This folder is the program `feedline-idle`, which a warm pool runs in its idle Pods. With no argument it
// waits for SIGTERM, and with one it ends at once. It is linked statically, so it runs in any image.
#include <unistd.h>

#include <csignal>
#include <tuple>

int main(int count, char** /*arguments*/) {
  if (count > 1) {
    return 0;
  }
  // The first process of a container gets only the signals that it handles.
  std::ignore = std::signal(SIGTERM, [](int) { ::_exit(0); });
  for (;;) {
    ::pause();
  }
}
