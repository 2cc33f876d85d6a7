// The few messages that Feedline exchanges with the kernel without libfuse.
#pragma once

#include <linux/fuse.h>

#include <cstdint>
#include <string>
#include <string_view>

#include "base/units.h"
#include "os/fd.h"

namespace feedline::fuse {

/// The most that one request reads or writes, and a buffer that the kernel accepts for any request.
inline constexpr std::uint64_t kMaxTransferBytes = kMiB;
inline constexpr std::uint64_t kRequestBufferBytes = kMaxTransferBytes + (4 * kKiB);

inline constexpr std::uint32_t kStatxOpcode = 52;

/// Linux 6.9 marks a request that it sends again.
inline constexpr std::uint64_t kResentBit = std::uint64_t{1} << 63U;

/// Whether the kernel that sent this INIT can send unanswered requests again, and can read a backing
/// file by itself.
bool can_resend(std::string_view init);
bool can_pass_through(std::string_view init);

/// Whether that kernel knows FUSE_EXPIRE_ONLY. One that doesn't ignores the flag, and so drops the name.
bool can_expire_only(std::string_view init);

/// These give an INIT as such an older kernel sends it, and a notice as that kernel understands it.
std::string init_without_expire_only(std::string_view init);
std::string notification_without_expire_only(std::string_view message);

/// Has the kernel send again what it sent and got no answer to.
void resend(const Fd& device);

/// Answers a request with no more than an errno, or 0.
void reply_errno(const Fd& device, const fuse_in_header& request, int error);

/// Makes the kernel ask about a name at its next use. Unlike dropping the name, this leaves alone what is
/// open or mounted beneath it. Send it only to a kernel that `can_expire_only`.
std::string expire_name_notification(std::uint64_t parent, std::string_view name);

/// Makes it forget the name now. That detaches every mount on or beneath the name, in all namespaces, and
/// `getcwd` fails beneath it.
std::string drop_name_notification(std::uint64_t parent, std::string_view name);

/// Makes the kernel drop what it has cached of a file's bytes.
std::string drop_pages_notification(std::uint64_t inode);

/// Makes it ask for a node's attributes before it next uses them.
std::string expire_attributes_notification(std::uint64_t inode);

/// Notices go through the supervisor, which sends back a message of this type once it has passed on all
/// that came before it.
using FlushMarker = std::uint64_t;

}  // namespace feedline::fuse
