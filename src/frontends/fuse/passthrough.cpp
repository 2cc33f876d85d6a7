#include "frontends/fuse/passthrough.h"

#include <sys/stat.h>

#include "base/log.h"

namespace feedline::fuse {
namespace {

/// The kernel holds a backing file open, so no other file has its number meanwhile.
std::uint32_t tag_of(const Fd& file) {
  struct stat status{};
  ::fstat(file.get(), &status);
  return static_cast<std::uint32_t>(status.st_ino);
}

}  // namespace

Passthrough::Passthrough(View& view, NodeTable& nodes, NodeId root) : view_(view), nodes_(nodes) {
  nodes_.for_each([&](NodeId id, const Node& node) {
    if (node.root == root && node.opens.passthrough > 0) {
      lent_[id] =
          view_.cache().store().hold(object_for(view_.origin(), view_.root() + node.folder, node.entry));
    }
  });
}

Result<Passthrough::Opened> Passthrough::open(fuse_req_t request, NodeId id, const Object& object,
                                              const Cancel& cancel) {
  const Opens before = opens_of(id);
  if (before.passthrough > 0 && !view_.cache().store().verify(object, cancel) && cancel()) {
    return cancelled();
  }
  const DataFolder::File file =
      works_ || before.passthrough > 0 ? FL_TRY(view_.whole_file(object, cancel)) : nullptr;

  const MutexLock lock(mutex_);
  Opens opens = opens_of(id);
  if (opens.passthrough > 0 && (!file || tag_of(*file) != opens.backing_tag)) {
    nodes_.retire(id);
    return fail(ErrorKind::stale, "its cached copy has gone while it was open");
  }
  if (opens.passthrough == 0) {
    opens.backing_id =
        file && opens.cached == 0 ? std::max(fuse_passthrough_open(request, file->get()), 0) : 0;
    opens.backing_tag = file ? tag_of(*file) : 0;
    if (file && opens.cached == 0 && opens.backing_id == 0 && works_.exchange(false)) {
      log::info("the kernel may not read cached files by itself, so all reads come through Feedline");
    }
  }
  ++(opens.backing_id > 0 ? opens.passthrough : opens.cached);
  nodes_.set_opens(id, opens);
  if (opens.backing_id > 0) {
    lent_[id] = file;
  }
  return Opened{.backing_id = opens.backing_id, .alone = opens.cached + opens.passthrough == 1};
}

void Passthrough::release(fuse_req_t request, NodeId id, bool was_passthrough) {
  const MutexLock lock(mutex_);
  Opens opens = opens_of(id);
  std::uint32_t& count = was_passthrough ? opens.passthrough : opens.cached;
  count -= std::min(count, 1U);
  const int unused_id = opens.passthrough == 0 ? std::exchange(opens.backing_id, 0) : 0;
  nodes_.set_opens(id, opens);
  if (unused_id > 0) {
    fuse_passthrough_close(request, unused_id);
    lent_.erase(id);
  }
}

void Passthrough::forget(fuse_req_t request, NodeId id, const Opens& opens) {
  if (opens.backing_id > 0) {
    const MutexLock lock(mutex_);
    fuse_passthrough_close(request, opens.backing_id);
    lent_.erase(id);
  }
}

Opens Passthrough::opens_of(NodeId id) {
  return nodes_.find(id).value_or(Node()).opens;
}

}  // namespace feedline::fuse
