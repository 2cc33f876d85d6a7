#pragma once

#include <cstdint>

namespace feedline::scout {

/// The sandbox lets a system call through if it comes from this function, and ends at
/// `scout_system_call_end`.
extern "C" long scout_system_call(long number, long, long, long, long, long, long);
extern "C" const char scout_system_call_end[];

template <class Value>
long as_register(Value value) {
  if constexpr (requires { static_cast<long>(value); }) {
    return static_cast<long>(value);
  } else {
    return reinterpret_cast<long>(value);
  }
}

/// Makes a system call that is neither trapped nor refused. A failure is a negative errno.
template <class... Arguments>
long system_call(long number, Arguments... arguments) {
  if constexpr (sizeof...(arguments) < 6) {
    return system_call(number, arguments..., 0L);
  } else {
    return scout_system_call(number, as_register(arguments)...);
  }
}

template <class Pointee>
Pointee* as_pointer(std::uint64_t address) {
  return reinterpret_cast<Pointee*>(address);  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace feedline::scout
