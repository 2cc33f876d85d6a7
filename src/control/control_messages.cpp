#include "control/control_messages.h"

#include <array>

#include "control/control_message_fields.h"

namespace feedline {

namespace {

/// The names on the wire, in the order of Message's alternatives.
constexpr std::array<std::string_view, std::variant_size_v<Message>> kMessageNames = {
    "mount",         "unmount",      "preload",       "evict",         "refresh",        "try-source",
    "get-status",    "restart",      "stop",          "hello",         "settings",       "call",
    "attach",        "done",         "failed",        "progress",      "status",         "sync",
    "resume",        "prefetch",     "add-source",    "remove-source", "list-sources",   "source-list",
    "get-endpoint",  "endpoint",     "load-table",    "drop-table",    "list-tables",    "table-list",
    "mount-list",    "seal-volume",  "verify-volume", "delete-volume", "list-volumes",   "volume-list",
    "preload-image", "remove-image", "list-images",   "image-list",    "unsent",         "unsent-list",
    "try-writing",   "write-report", "check-table",   "table-health",  "measure-cached", "cached-bytes"};

}  // namespace

std::string encode_message(const Message& message) {
  return encode_named(message, kMessageNames);
}

Result<Message> decode_message(std::string_view bytes) {
  Result<Message> message = decode_named<Message>(bytes, kMessageNames);
  if (!message) {
    return fail(ErrorKind::failed, "{}",
                message.error().kind == ErrorKind::not_found
                    ? "the running daemon is older than this command. Run `feedline stop`, and try again"
                    : "a message on the control socket is malformed");
  }
  return message;
}

std::string_view name_of(WriteMode writes) {
  constexpr std::array kModes{"read-only", "read-write", "write-back"};
  return kModes.at(std::to_underlying(writes));
}

Result<Profile> parse_profile(std::string_view text) {
  for (const Profile profile : {Profile::automatic, Profile::training, Profile::serving}) {
    if (lower_case(trim(text)) == name_of(profile)) {
      return profile;
    }
  }
  return fail(ErrorKind::usage, "{} is none of auto, training and serving", printable(text));
}

std::string_view name_of(Profile profile) {
  constexpr std::array kProfiles{"auto", "training", "serving"};
  return kProfiles.at(std::to_underlying(profile));
}

}  // namespace feedline
