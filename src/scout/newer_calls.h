// The numbers on x86-64 of the system calls that are newer than the toolchain's kernel headers may be.
#pragma once

#include <cstdint>

namespace feedline::scout {

inline constexpr std::uint32_t kRenameat2 = 316;
inline constexpr std::uint32_t kGetrandom = 318;
inline constexpr std::uint32_t kMemfdCreate = 319;
inline constexpr std::uint32_t kMembarrier = 324;
inline constexpr std::uint32_t kPreadv2 = 327;
inline constexpr std::uint32_t kStatx = 332;
inline constexpr std::uint32_t kRseq = 334;
inline constexpr std::uint32_t kClone3 = 435;
inline constexpr std::uint32_t kOpenat2 = 437;
inline constexpr std::uint32_t kFaccessat2 = 439;

}  // namespace feedline::scout
