#include "app/worker/lazy_library.h"

#include <dlfcn.h>
#include <fcntl.h>

#include "os/process.h"

namespace feedline {

LazyLibrary::LazyLibrary(const std::string& name)
    : name_(name), file_(open_file(program_folder() + '/' + name, O_RDONLY)) {}

Result<const void*> LazyLibrary::address_of(const char* symbol) const {
  void* library = file_ ? ::dlopen(file_->path().c_str(), RTLD_NOW) : nullptr;
  const void* address = library != nullptr ? ::dlsym(library, symbol) : nullptr;
  if (address == nullptr) {
    // NOLINTNEXTLINE(concurrency-mt-unsafe): the text is this thread's own.
    const std::string cause = file_ ? ::dlerror() : file_.error().message;
    return fail(ErrorKind::failed, "cannot load {}: {}", name_, cause);
  }
  return address;
}

}  // namespace feedline
