"""`feedline run` puts this module's folder on PYTHONPATH, so each Python of the job imports it at its start.

It hooks PyTorch's DataLoader when the job imports that, and then hands over to the `sitecustomize` that it
hides. Any Python may load it, so it uses no newer syntax than it must, and imports little.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType

FOLDER = os.path.dirname(os.path.abspath(__file__))
PACKAGE = "_feedline_prefetch"


def install_hook(dataloader: "ModuleType") -> None:
    """Loads the copy of `feedline._prefetch` that lies beside this file, whichever the job has installed."""
    import importlib.util

    spec = importlib.util.spec_from_file_location(PACKAGE, os.path.join(FOLDER, "_prefetch", "__init__.py"))
    assert spec
    sys.modules[PACKAGE] = importlib.util.module_from_spec(spec)
    importlib.import_module(PACKAGE + ".hook").install_for_run(dataloader)


class DataLoaderFinder:
    """Finds no module by itself. It has `install_hook` called once the DataLoader's module has been run."""

    def find_spec(
        self, name: str, path: "Sequence[str] | None", target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        if name != "torch.utils.data.dataloader":
            return None
        others = [other for other in sys.meta_path if other is not self and hasattr(other, "find_spec")]
        spec = next(filter(None, (other.find_spec(name, path, target) for other in others)), None)
        if spec is None or spec.loader is None:
            return spec
        run_module = spec.loader.exec_module

        def run_and_hook(module: "ModuleType") -> None:
            run_module(module)
            # A loader may serve other modules too.
            if module.__name__ == name:
                try:
                    install_hook(module)
                except Exception as error:
                    sys.stderr.write("feedline: no prefetching: the hook fails with " + repr(error) + "\n")

        spec.loader.exec_module = run_and_hook  # type: ignore[method-assign]
        return spec


def mark_as_loaded() -> None:
    folder = os.environ.get("FEEDLINE_RUN_FOLDER", "")
    if os.access(folder, os.W_OK):
        os.close(os.open(os.path.join(folder, "python"), os.O_CREAT, 0o600))


def import_hidden_module() -> None:
    this_module = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this_module)


sys.path[:] = [entry for entry in sys.path if entry != FOLDER]
if sys.version_info >= (3, 10):  # noqa: UP036
    sys.meta_path.insert(0, DataLoaderFinder())
    mark_as_loaded()
import_hidden_module()
