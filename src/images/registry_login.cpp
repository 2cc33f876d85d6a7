#include "images/registry_login.h"

#include <sys/mman.h>
#include <unistd.h>

#include "base/lenient_json.h"
#include "base/units.h"

namespace feedline::image {
namespace {

constexpr Duration kHelperTimeout = 60s;

std::vector<std::string> login_files(const Caller& caller) {
  const auto named = [&](const char* name) { return caller.absolute(variable(caller.environment, {name})); };
  const auto beneath = [](const std::string& folder, const char* rest) {
    return folder.empty() ? "" : folder + rest;
  };
  const std::string docker =
      named("DOCKER_CONFIG").empty() ? beneath(named("HOME"), "/.docker") : named("DOCKER_CONFIG");
  return {named("REGISTRY_AUTH_FILE"), beneath(docker, "/config.json"),
          beneath(named("XDG_RUNTIME_DIR"), "/containers/auth.json"),
          beneath(named("HOME"), "/.config/containers/auth.json")};
}

/// The entry for the image's registry. Of several, the one with the longest path that contains the image's
/// repository.
const Json& entry_for(const Json& entries, const ImageReference& image) {
  static const Json kNoEntry;
  const Json* best = &kNoEntry;
  std::size_t longest = 0;
  for (const auto& [key, value] : entries.items()) {
    const std::string_view path =
        is_source_address(key) ? ""
                               : trim(std::string_view(key).substr(std::min(key.find('/'), key.size())), "/");
    if (registry_name(key) == image.registry && is_within(image.repository, path) && path.size() >= longest) {
      best = &value;
      longest = path.size();
    }
  }
  return *best;
}

/// Searches the caller's PATH, which may differ from the daemon's.
Result<std::string> find_helper(const std::string& name, const Caller& caller) {
  const std::string folders = variable(caller.environment, {"PATH"});
  for (const std::string_view folder : split(folders, ':')) {
    std::string path = caller.absolute(format_text("{}/{}", folder, name));
    if (!name.contains('/') && !folder.empty() && ::access(path.c_str(), X_OK) == 0) {
      return path;
    }
  }
  return fail(ErrorKind::failed, "it names the helper {}, which is not on PATH", printable(name));
}

Result<RegistryLogin> run_helper(const std::string& helper, const ImageReference& image, const Caller& caller,
                                 const Cancel& cancel) {
  const std::string name = "docker-credential-" + helper;
  const Fd input(::memfd_create("registry", MFD_CLOEXEC));
  const bool is_docker_hub = image.registry == kDefaultRegistry;
  FL_TRY(write_at(input, is_docker_hub ? "https://index." + image.registry + "/v1/" : image.registry, 0));
  const Fd output(::memfd_create("login", MFD_CLOEXEC));
  ChildProcess child = FL_TRY(
      ChildProcess::spawn({.arguments = {FL_TRY(find_helper(name, caller)), "get"},
                           .environment = caller.environment,
                           .directory = caller.directory,
                           .descriptors = {{STDIN_FILENO, input.get()}, {STDOUT_FILENO, output.get()}}}));
  for (const Cancel timed_out = cancel_after(kHelperTimeout); !child.poll() && !timed_out();) {
    FL_TRY(sleep_for(5ms, cancel) ? Result<>() : cancelled());
  }
  const int status = child.finish(0s);
  const std::string text = FL_TRY(read_file(output.path(), kMiB));
  if (status != 0) {
    // The credential helper protocol signals a missing login only by this text.
    return text.contains("credentials not found")
               ? Result<RegistryLogin>()
               : fail(ErrorKind::denied, "{0} ended with {1}. Run `{0} get` to see why", name,
                      describe_exit(status));
  }
  const Json found = parse_json(text);
  if (text_of(found, "Username") == "<token>") {
    return RegistryLogin{.identity_token = text_of(found, "Secret")};
  }
  return RegistryLogin{.user = text_of(found, "Username"), .password = text_of(found, "Secret")};
}

Result<RegistryLogin> login_in(std::string_view text, const ImageReference& image, const Caller& caller,
                               const Cancel& cancel) {
  const Json file = trim(text).empty() ? Json::object() : parse_json(text);
  if (!file.is_object()) {
    return fail(ErrorKind::failed, "it is not a JSON object");
  }
  std::string helper = text_of(entry_for(field_of(file, "credHelpers"), image));
  helper = helper.empty() ? text_of(file, "credsStore") : helper;
  RegistryLogin login = helper.empty() ? RegistryLogin() : FL_TRY(run_helper(helper, image, caller, cancel));
  if (!login.is_anonymous()) {
    return login;
  }
  const Json& entry = entry_for(field_of(file, "auths"), image);
  login = {.user = text_of(entry, "username"),
           .password = text_of(entry, "password"),
           .identity_token = text_of(entry, "identitytoken"),
           .access_token = text_of(entry, "registrytoken")};
  if (const std::string encoded(trim(text_of(entry, "auth"))); !encoded.empty()) {
    const std::string pair = from_base64(encoded);
    if (!pair.contains(':')) {
      return fail(ErrorKind::failed, "its \"auth\" for {} is not USER:PASSWORD in Base64", image.registry);
    }
    login.user = pair.substr(0, pair.find(':'));
    login.password = trim(pair.substr(pair.find(':') + 1), "\r\n");  // As `echo | base64` leaves it.
  }
  return login;
}

}  // namespace

Result<RegistryLogin> find_login(const ImageReference& image, const Caller& caller, const Cancel& cancel) {
  for (const std::string& path : login_files(caller)) {
    const Result<std::string> text = read_file(path, kMiB);
    if (failed_as(text, ErrorKind::not_found)) {
      continue;
    }
    RegistryLogin login =
        FL_TRY(login_in(FL_TRY(text), image, caller, cancel).transform_error(with_context(path)));
    if (!login.is_anonymous()) {
      return login;
    }
  }
  return RegistryLogin();
}

}  // namespace feedline::image
