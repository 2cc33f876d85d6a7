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

/// What comes before the bytes in a write.
inline constexpr std::size_t kWriteHeaderBytes = sizeof(fuse_in_header) + sizeof(fuse_write_in);

/// How many requests the kernel may have in flight in the background: readahead, asynchronous direct I/O, and
/// releases. Further ones wait for these, whatever they ask for, so this is the most that the protocol
/// allows.
inline constexpr unsigned kMaxBackground = UINT16_MAX;

inline constexpr std::uint32_t kStatxOpcode = 52;

/// Since Linux 6.9, this bit marks the ID of a request that the kernel resends.
inline constexpr std::uint64_t kResentBit = std::uint64_t{1} << 63U;

/// Whether the kernel that sent this INIT can resend requests that got no reply, and supports passthrough.
bool can_resend(std::string_view init);
bool can_pass_through(std::string_view init);

/// Whether that kernel knows FUSE_EXPIRE_ONLY. One that doesn't ignores the flag, and so drops the name.
bool can_expire_only(std::string_view init);

/// Adds FUSE_ALLOW_IDMAP to the reply to an INIT that offers it.
std::string init_reply_with_idmap(std::string_view init, std::string reply);

/// These return an INIT as a kernel without FUSE_EXPIRE_ONLY sends it, and a notification as such a kernel
/// understands it.
std::string init_without_expire_only(std::string_view init);
std::string notification_without_expire_only(std::string_view message);

/// Has the kernel resend the requests that got no reply.
void resend(const Fd& device);

/// False for an interrupt, and for a request that only forgets inodes.
bool needs_reply(const fuse_in_header& request);

/// Asks the kernel whether the request with this ID has been read, and has had no reply.
bool awaits_reply(const Fd& device, std::uint64_t request);

/// Has the kernel send the request's interrupt again, and returns false if it has had none.
bool repeat_interrupt(const Fd& device, std::uint64_t request);

/// Replies to a request with only an errno, or 0.
void reply_errno(const Fd& device, const fuse_in_header& request, int error);

/// Makes the kernel ask about a name at its next use. Unlike dropping the name, this leaves alone what is
/// open or mounted beneath it. Send it only to a kernel that `can_expire_only`.
std::string expire_name_notification(std::uint64_t parent, std::string_view name);

/// Makes the kernel forget the name at once. That detaches every mount on or beneath the name, in all
/// namespaces, and `getcwd` fails beneath it.
std::string drop_name_notification(std::uint64_t parent, std::string_view name);

/// Makes the kernel drop what it has cached of a file's bytes.
std::string drop_pages_notification(std::uint64_t inode);

/// Like `drop_pages_notification`, for the pages that lie wholly inside a range.
std::string drop_whole_pages_notification(std::uint64_t inode, std::uint64_t begin, std::uint64_t end);

/// Gives the kernel the last byte of a file of `size` bytes. This raises the size that the kernel has cached,
/// which no other notification does.
std::string last_byte_notification(std::uint64_t inode, std::uint64_t size, char byte);

/// Makes the kernel ask for an inode's attributes before it next uses them.
std::string expire_attributes_notification(std::uint64_t inode);

/// Notifications go through the supervisor. The supervisor echoes a message of this type once it has
/// forwarded all notifications that came before it.
using FlushMarker = std::uint64_t;

}  // namespace feedline::fuse
