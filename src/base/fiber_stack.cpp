#include "base/fiber_stack.h"

#include <sys/mman.h>

#include <atomic>
#include <boost/context/detail/fcontext.hpp>

#include "base/units.h"

// The sanitizers' interfaces. Their names are fixed.
// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming,cert-dcl37-c,cert-dcl51-cpp)
extern "C" {
#if __has_feature(address_sanitizer)
void __sanitizer_start_switch_fiber(void** fake_stack, const void* bottom, std::size_t size);
void __sanitizer_finish_switch_fiber(void* fake_stack, const void** old_bottom, std::size_t* old_size);
void __asan_unpoison_memory_region(const volatile void* start, std::size_t size);
#elif __has_feature(thread_sanitizer)
void* __tsan_get_current_fiber();
void* __tsan_create_fiber(unsigned flags);
void __tsan_destroy_fiber(void* fiber);
void __tsan_switch_to_fiber(void* fiber, unsigned flags);
#endif
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming,cert-dcl37-c,cert-dcl51-cpp)

namespace feedline {
namespace {

// Boost's own fiber class has no place for the sanitizers' calls, so this uses the switch beneath it.
namespace context = boost::context::detail;

/// Only the pages that a fiber touches take memory, which is about 20 KiB for a request.
constexpr std::size_t kStackBytes = kMiB;

/// An overflow faults in these lowest bytes.
constexpr std::size_t kGuardBytes = 64 * kKiB;

/// A guarded stack takes two of the 65,530 mappings that Linux allows a process by default, while stacks
/// without a guard merge into one. Those beyond this count run the same code as the first, at a fraction of
/// kStackBytes.
constexpr std::size_t kMaxGuardedStacks = 16'384;
std::atomic<std::size_t> stack_count = 0;  // NOLINT(cppcoreguidelines-avoid-non-const-global-variables)

}  // namespace

struct FiberEntry {
  static void run(context::transfer_t from) {
    FiberStack& stack = *static_cast<FiberStack*>(from.data);
#if __has_feature(address_sanitizer)
    __sanitizer_finish_switch_fiber(nullptr, &stack.sanitizer_.caller_stack,
                                    &stack.sanitizer_.caller_stack_bytes);
#endif
    stack.context_ = from.fctx;
    stack.main_(stack.argument_);
  }
};

std::unique_ptr<FiberStack> FiberStack::create(Main main, void* argument) {
  void* memory = ::mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
  if (memory == MAP_FAILED) {
    return nullptr;
  }
  ::madvise(memory, kStackBytes, MADV_NOHUGEPAGE);  // MAP_STACK implies it only from Linux 6.7 on.
  if (++stack_count <= kMaxGuardedStacks) {
    ::mprotect(memory, kGuardBytes, PROT_NONE);
  }
  return std::unique_ptr<FiberStack>(new FiberStack(memory, main, argument));
}

FiberStack::FiberStack(void* memory, Main main, void* argument)
    : memory_(memory),
      main_(main),
      argument_(argument),
      context_(
          context::make_fcontext(static_cast<char*>(memory) + kStackBytes, kStackBytes, &FiberEntry::run)) {
#if __has_feature(thread_sanitizer)
  sanitizer_.fiber = __tsan_create_fiber(0);
#endif
}

FiberStack::~FiberStack() {
#if __has_feature(address_sanitizer)
  __asan_unpoison_memory_region(memory_, kStackBytes);
#elif __has_feature(thread_sanitizer)
  __tsan_destroy_fiber(sanitizer_.fiber);
#endif
  ::munmap(memory_, kStackBytes);
  --stack_count;
}

void FiberStack::enter() {
  void* const fiber = context_;
#if __has_feature(address_sanitizer)
  void* fake_stack = nullptr;
  __sanitizer_start_switch_fiber(&fake_stack, memory_, kStackBytes);
#elif __has_feature(thread_sanitizer)
  sanitizer_.caller = __tsan_get_current_fiber();
  __tsan_switch_to_fiber(sanitizer_.fiber, 0);
#endif
  context_ = context::jump_fcontext(fiber, this).fctx;
#if __has_feature(address_sanitizer)
  __sanitizer_finish_switch_fiber(fake_stack, nullptr, nullptr);
#endif
}

void FiberStack::leave() {
  void* const caller = context_;
#if __has_feature(address_sanitizer)
  void* fake_stack = nullptr;
  __sanitizer_start_switch_fiber(&fake_stack, sanitizer_.caller_stack, sanitizer_.caller_stack_bytes);
#elif __has_feature(thread_sanitizer)
  __tsan_switch_to_fiber(sanitizer_.caller, 0);
#endif
  context_ = context::jump_fcontext(caller, this).fctx;
#if __has_feature(address_sanitizer)
  __sanitizer_finish_switch_fiber(fake_stack, &sanitizer_.caller_stack, &sanitizer_.caller_stack_bytes);
#endif
}

}  // namespace feedline
