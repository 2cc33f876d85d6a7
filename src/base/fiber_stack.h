// A fiber's stack, and the switch to it and back. Private to fiber.cpp and event_loop.cpp.
#pragma once

#include <cstddef>
#include <memory>

namespace feedline {

class FiberStack {
 public:
  /// Runs on the new stack, at the first `enter`. It must never return.
  using Main = void (*)(void* argument);

  /// Null if the stack can't be mapped.
  static std::unique_ptr<FiberStack> create(Main main, void* argument);
  FiberStack(FiberStack&&) = delete;
  ~FiberStack();

  /// Runs the fiber until it calls `leave`.
  void enter();
  void leave();

 private:
  friend struct FiberEntry;

  FiberStack(void* memory, Main main, void* argument);

  void* const memory_;
  const Main main_;
  void* const argument_;
  void* context_ =
      nullptr;  // Where the other side goes on: the fiber while it is outside, and else the caller.

  // The sanitizers have to be told of each switch.
  struct SanitizerState {
    void* fiber = nullptr;
    void* caller = nullptr;
    const void* caller_stack = nullptr;
    std::size_t caller_stack_bytes = 0;
  };
  [[maybe_unused]] SanitizerState sanitizer_;
};

}  // namespace feedline
