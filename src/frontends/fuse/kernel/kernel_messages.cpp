#include "frontends/fuse/kernel/kernel_messages.h"

#include <unistd.h>

#include "base/packing.h"

namespace feedline::fuse {
namespace {

// These are newer than the oldest kernel headers that Feedline builds with.
constexpr int kNotifyResend = 7;
constexpr std::uint32_t kPassthroughInFlags2 = 1U << (37U - 32U);
constexpr std::uint32_t kHasResendInFlags2 = 1U << (39U - 32U);
constexpr std::uint32_t kHasExpireOnlyInFlags2 = 1U << (35U - 32U);
constexpr std::uint32_t kAllowIdmapInFlags2 = 1U << (40U - 32U);
constexpr std::uint32_t kExpireOnly = 1;

/// The protocol of Linux 6.2. The flag in INIT came later, and also marks the kernels with a backport.
constexpr std::uint32_t kExpireOnlyMinor = 38;

std::string make_notification(int code, std::string_view body) {
  const fuse_out_header header{.len = static_cast<std::uint32_t>(sizeof(fuse_out_header) + body.size()),
                               .error = code};
  return pack(header).append(body);
}

std::string name_notification(std::uint64_t parent, std::string_view name, std::uint32_t flags) {
  const fuse_notify_inval_entry_out entry{parent, static_cast<std::uint32_t>(name.size()), flags};
  return make_notification(FUSE_NOTIFY_INVAL_ENTRY, pack(entry).append(name) + '\0');
}

/// A write fails if the request was withdrawn or the mount is gone, and then nobody is waiting.
void write_to_kernel(const Fd& device, std::string_view message) {
  std::ignore = ::write(device.get(), message.data(), message.size());
}

/// The ID of a request's interrupt is the request's own plus one. The kernel takes a reply to it as long as
/// the request has had none, also if there was no interrupt, and leaves the request as it is.
bool reply_to_interrupt(const Fd& device, std::uint64_t request, int error) {
  const fuse_out_header reply{.len = sizeof(fuse_out_header), .error = -error, .unique = request | 1U};
  return ::write(device.get(), &reply, sizeof reply) > 0;
}

bool init_offers(std::string_view init, std::uint32_t flag2) {
  std::ignore = unpack<fuse_in_header>(init);
  const auto body = unpack<fuse_init_in>(init);
  return body && (body->flags & FUSE_INIT_EXT) != 0 && (body->flags2 & flag2) != 0;
}

}  // namespace

bool can_resend(std::string_view init) {
  return init_offers(init, kHasResendInFlags2);
}

bool can_pass_through(std::string_view init) {
  return init_offers(init, kPassthroughInFlags2);
}

bool can_expire_only(std::string_view init) {
  std::string_view rest = init;
  std::ignore = unpack<fuse_in_header>(rest);
  // The INIT of an old kernel is shorter than fuse_init_in, but each one begins with the version.
  const auto version = unpack<std::array<std::uint32_t, 2>>(rest);
  return (version && version->back() >= kExpireOnlyMinor) || init_offers(init, kHasExpireOnlyInFlags2);
}

std::string init_reply_with_idmap(std::string_view init, std::string reply) {
  std::string_view rest = reply;
  const auto offered = unpack<fuse_in_header>(init) ? unpack<fuse_init_in>(init) : std::nullopt;
  const auto header = unpack<fuse_out_header>(rest);
  auto body = unpack<fuse_init_out>(rest);
  if (!offered || !header || !body) {
    return reply;
  }
  body->flags2 |= offered->flags2 & kAllowIdmapInFlags2;
  return pack(*header, *body).append(rest);
}

std::string init_without_expire_only(std::string_view init) {
  std::string_view rest = init;
  const auto header = unpack<fuse_in_header>(rest);
  auto body = unpack<fuse_init_in>(rest);
  if (!header || !body) {
    return std::string(init);
  }
  body->minor = std::min(body->minor, kExpireOnlyMinor - 1);
  body->flags2 &= ~kHasExpireOnlyInFlags2;
  return pack(*header, *body).append(rest);
}

std::string notification_without_expire_only(std::string_view message) {
  std::string_view rest = message;
  const auto header = unpack<fuse_out_header>(rest);
  const auto entry = unpack<fuse_notify_inval_entry_out>(rest);
  return header && entry && header->error == FUSE_NOTIFY_INVAL_ENTRY
             ? drop_name_notification(entry->parent, rest.substr(0, entry->namelen))
             : std::string(message);
}

void resend(const Fd& device) {
  write_to_kernel(device, make_notification(kNotifyResend, ""));
}

bool needs_reply(const fuse_in_header& request) {
  return request.opcode != FUSE_FORGET && request.opcode != FUSE_BATCH_FORGET &&
         request.opcode != FUSE_INTERRUPT;
}

bool awaits_reply(const Fd& device, std::uint64_t request) {
  return reply_to_interrupt(device, request, 0);
}

bool repeat_interrupt(const Fd& device, std::uint64_t request) {
  return reply_to_interrupt(device, request, EAGAIN);
}

void reply_errno(const Fd& device, const fuse_in_header& request, int error) {
  const fuse_out_header reply{.len = sizeof(fuse_out_header), .error = -error, .unique = request.unique};
  write_to_kernel(device, bytes_of(reply));
}

std::string expire_name_notification(std::uint64_t parent, std::string_view name) {
  return name_notification(parent, name, kExpireOnly);
}

std::string drop_name_notification(std::uint64_t parent, std::string_view name) {
  return name_notification(parent, name, 0);
}

std::string drop_pages_notification(std::uint64_t inode) {
  return make_notification(FUSE_NOTIFY_INVAL_INODE, pack(fuse_notify_inval_inode_out{.ino = inode}));
}

std::string drop_whole_pages_notification(std::uint64_t inode, std::uint64_t begin, std::uint64_t end) {
  const std::uint64_t page = ::getpagesize();
  const auto first = static_cast<std::int64_t>(divide_up(begin, page) * page);
  const auto last = static_cast<std::int64_t>(end / page * page);
  const fuse_notify_inval_inode_out range{.ino = inode, .off = first, .len = last - first};
  // To the kernel, an empty range means the rest of the file.
  return range.len > 0 ? make_notification(FUSE_NOTIFY_INVAL_INODE, pack(range))
                       : expire_attributes_notification(inode);
}

std::string last_byte_notification(std::uint64_t inode, std::uint64_t size, char byte) {
  const fuse_notify_store_out stored{.nodeid = inode, .offset = size - 1, .size = 1};
  return make_notification(FUSE_NOTIFY_STORE, pack(stored) + byte);
}

std::string expire_attributes_notification(std::uint64_t inode) {
  // A negative offset leaves the pages alone.
  return make_notification(FUSE_NOTIFY_INVAL_INODE,
                           pack(fuse_notify_inval_inode_out{.ino = inode, .off = -1}));
}

}  // namespace feedline::fuse
