// This folder is the program `feedline-idle`, which a warm pool runs in its idle Pods. With no argument it
// waits for SIGTERM, and `feedline-idle FILE` copies the program to FILE. It is linked statically, so it runs
// in any image.
#include <fcntl.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include <climits>
#include <csignal>
#include <tuple>

int main(int count, char** arguments) {
  if (count > 1) {
    const int self = ::open("/proc/self/exe", O_RDONLY);
    const int copy = ::open(arguments[1], O_WRONLY | O_CREAT | O_TRUNC, 0755);
    ssize_t copied = 0;
    while ((copied = ::sendfile(copy, self, nullptr, INT_MAX)) > 0) {
    }
    return copied == 0 ? 0 : 1;
  }
  // The first process of a container gets only the signals that it handles.
  std::ignore = std::signal(SIGTERM, [](int) { ::_exit(0); });
  for (;;) {
    ::pause();
  }
}
