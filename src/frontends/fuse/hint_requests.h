// A job gives an access hint with an ioctl on the top folder of a source in a mount. So it needs nothing but
// the mount, as in a container, and can announce only what it could read. Each call renews the hint, adds
// reads to it, and says how far the job has got. python/feedline/_prefetch/hints.py is the client.
//
// A request is a HintRequestHeader and its reads, each a HintReadHeader and its path. The reply is a
// HintReplyHeader and its tokens. Another layout would need another ioctl number.
#pragma once

#include <linux/ioctl.h>

#include "view/view.h"

namespace feedline::fuse {

inline constexpr std::size_t kHintMessageBytes = 8 * kKiB;
inline constexpr unsigned kHintIoctl = _IOC(_IOC_READ | _IOC_WRITE, 'F', 0xE1, kHintMessageBytes);

struct HintRequestHeader {
  std::uint64_t id;      ///< Of the hint. The client chooses it at random.
  std::uint64_t passed;  ///< The job is done with the positions before this.
  std::uint32_t has_all_ranges;
  std::uint32_t reads;
};

/// The fields are those of HintedRead.
struct HintReadHeader {
  std::uint64_t position;
  std::uint64_t offset;
  std::uint64_t length;
  std::uint32_t token;
  std::uint32_t path_bytes;
};

struct HintReplyHeader {
  std::uint32_t is_new;  ///< The daemon didn't know the hint, perhaps since it has restarted.
  std::uint32_t waiting;
  std::uint32_t tokens;
};

/// `folder` is relative to the view's root. Fails as `usage` if the request is malformed.
Result<std::string> answer_hint_request(View& view, const std::string& folder, std::string_view request);

}  // namespace feedline::fuse
