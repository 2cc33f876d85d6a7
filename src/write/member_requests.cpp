#include "write/member_requests.h"

namespace feedline::writing {

Result<> MemberRequests::send_recalled(const Recall& recall, const Cancel& cancel) {
  const StateLock lock(mutex_);
  Changes changes = changes_within(recall);
  // A change that a request still waits for hasn't happened yet, as far as any program can tell. And a reader
  // would wait in vain for one that has failed.
  std::erase_if(changes, [](const ChangePtr& change) {
    return change->waiters > 0 || change->is_refused || change->blocked_by != 0 ||
           change->action == ChangeAction::put_attributes;
  });
  changes.append_range(moves_touching(recall));
  return send(changes, cancel);
}

Result<> MemberRequests::send_earlier(const EarlierChanges& changes, const Cancel& cancel) {
  const StateLock lock(mutex_);
  Changes earlier;
  for (const auto& [serial, change] : queue_.changes()) {
    if (change->made_at >= changes.before) {
      break;
    }
    const bool is_sibling = changes.except_pattern != 0 && change->pattern == changes.except_pattern;
    if (change->ordering == Ordering::barrier && change->is_put() && !is_sibling &&
        change->path.starts_with(changes.prefix)) {
      earlier.push_back(change);
    }
  }
  return send(earlier, cancel);
}

Changes MemberRequests::changes_within(const Recall& recall) const {
  std::vector<std::uint64_t> serials;
  const auto& folders = overlay_.folders();
  if (recall.scope == Recall::Scope::name) {
    if (const OverlayEntry* entry = overlay_.find_entry(recall.path)) {
      serials.append_range(entry->changes | std::views::transform(&Change::serial));
    }
  } else {
    for (auto folder = folders.lower_bound(recall.path);
         folder != folders.end() && folder->first.starts_with(recall.path); ++folder) {
      if (recall.scope == Recall::Scope::folder && folder->first != recall.path) {
        break;
      }
      serials.append_range(folder->second.change_serials);
    }
  }
  Changes changes;
  for (const std::uint64_t serial : serials) {
    changes.push_back(queue_.changes().at(serial));
  }
  return changes;
}

/// All that is left of the moves, if any of it lies beneath the path or is a file beside it.
Changes MemberRequests::moves_touching(const Recall& recall) const {
  const bool is_name = recall.scope == Recall::Scope::name;
  const std::string beneath = is_name ? recall.path + '/' : recall.path;
  Changes moves;
  bool touches = false;
  for (const auto& [serial, change] : queue_.changes()) {
    if (serial > queue_.last_move()) {
      break;
    }
    if (change->is_part_of_move) {
      moves.push_back(change);
      const bool is_file = change->file && change->file->kind != EntryKind::folder;
      touches = touches || (change->path + '/').starts_with(beneath) ||
                (is_name && is_file && parent_prefix(change->path) == parent_prefix(recall.path));
    }
  }
  return touches ? moves : Changes();
}

Result<> MemberRequests::send(const Changes& changes, const Cancel& cancel) {
  if (changes.empty()) {
    return {};
  }
  queue_.hurry(false);
  auto next = changes.begin();
  std::optional<Error> failure;
  const bool has_waited = mutex_.wait_for_progress(cancel, [&] FL_REQUIRES(kStateLock) {
    next = std::ranges::find_if_not(next, changes.end(), &Change::has_ended);
    if (next == changes.end()) {
      return true;
    }
    failure = congestion_.in_outage()
                  ? Error{.kind = ErrorKind::unavailable, .message = "the source doesn't answer"}
                  : queue_.failure_holding_up(**next);
    return failure.has_value();
  });
  if (failure) {
    return std::unexpected(with_context("cannot send " + printable((*next)->path))(*failure));
  }
  return has_waited ? Result<>() : cancelled();
}

}  // namespace feedline::writing
