"""Names that mean something else to Azure than to a file system."""

import os

from support import errno_of


def test_a_name_that_azure_would_change_is_refused(azurite, unique_name, start_daemon, folder):
    azurite.fill(unique_name, {})
    start_daemon(azurite).run("mount", f"az://{unique_name}", folder, "--read-write")
    (folder / ".a.b").write_text("bytes")
    for changed in ("a\\b", "last."):
        assert errno_of((folder / changed).touch) == "EINVAL"
        assert errno_of((folder / changed).mkdir) == "EINVAL"
        assert errno_of(lambda to=changed: (folder / ".a.b").rename(folder / to)) == "EINVAL"
    assert azurite.objects(unique_name) == {".a.b": b"bytes"}


def test_a_blob_that_marks_a_folder_is_that_folder(azurite, unique_name, start_daemon, folder):
    azurite.fill(unique_name, {"full/file": b"bytes"})
    for marked in ("empty", "full"):
        azurite.client.get_blob_client(unique_name, marked).upload_blob(
            b"", metadata={"hdi_isfolder": "true"}
        )
    start_daemon(azurite).run("mount", f"az://{unique_name}", folder, "--read-write")
    assert sorted(os.listdir(folder)) == ["empty", "full"]
    assert os.listdir(folder / "empty") == []
    (folder / "empty").rmdir()
    assert sorted(azurite.objects(unique_name)) == ["full", "full/file"]
