#include "app/worker/shared_source.h"

#include <filesystem>

#include "control/control_channel.h"
#include "sources/address/caller_variables.h"

namespace feedline {

Environment shared_variables_of(const Target& source) {
  return variables_to_share(source.caller.environment, source.address.scheme);
}

std::string definition_of(NamedSource named) {
  named.source.caller.environment = shared_variables_of(named.source);
  return encode_message(AddSource{.named = std::move(named), .replace = true});
}

void use_existing_directory(Caller& caller) {
  if (std::error_code ignored; !std::filesystem::is_directory(caller.directory, ignored)) {
    caller.directory = "/";
  }
}

Result<std::shared_ptr<View>> open_for_preload(ViewFactory& views, const cluster::PreloadJob& job,
                                               View::Options options, const Cancel& cancel) {
  Target target = FL_TRY(expect<AddSource>(decode_message(job.source))).named.source;
  if (target.address.scheme == "file") {
    return fail(ErrorKind::failed, "no member may name another's files");
  }
  use_existing_directory(target.caller);
  const Inspection inspection = FL_TRY(views.inspect(target, cancel));
  if (inspection.identity.origin != job.reader.origin ||
      inspection.identity.principal != job.reader.principal) {
    return fail(ErrorKind::denied, "the command's variables lead to other credentials on this machine");
  }
  target.identity = inspection.identity;
  options.single_object = inspection.single_object;
  return views.open(target, options);
}

}  // namespace feedline
