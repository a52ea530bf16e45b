"""A bucket in memory that has files and no folders, as `gs://` without marker objects, and whose uploads can fail."""

import io

import pyarrow as pa
from pyarrow import fs


class _Upload(io.BytesIO):
    def __init__(self, bucket, path):
        super().__init__()
        self._bucket, self._path = bucket, path

    def write(self, content):
        written = super().write(content)
        if self._path.endswith(self._bucket.interrupted):
            raise ConnectionResetError
        return written

    def close(self):
        if self.closed:
            return
        content = self.getvalue()
        super().close()
        if self._path.endswith(self._bucket.refused):
            raise OSError(f"The upload of {self._path} failed")
        if not self._path.endswith(self._bucket.dropped):
            self._bucket.objects[self._path] = content


class BareBucket(fs.FileSystemHandler):
    def __init__(self):
        self.objects = {}
        # The endings of names whose upload fails at its close, is lost without a word, or breaks off.
        self.refused = self.dropped = self.interrupted = ()

    def get_type_name(self):
        return "bare"

    def normalize_path(self, path):
        return path

    def get_file_info(self, paths):
        return [
            fs.FileInfo(path, fs.FileType.File, size=len(self.objects[path]))
            if path in self.objects
            else fs.FileInfo(path, fs.FileType.NotFound)
            for path in paths
        ]

    def get_file_info_selector(self, selector):
        prefix = f"{selector.base_dir}/"
        under = [path for path in self.objects if path.startswith(prefix)]
        return self.get_file_info(path for path in under if selector.recursive or "/" not in path.removeprefix(prefix))

    def open_input_file(self, path):
        if path not in self.objects:
            raise FileNotFoundError(path)
        return pa.BufferReader(self.objects[path])

    open_input_stream = open_input_file

    def open_output_stream(self, path, metadata):
        return pa.PythonFile(_Upload(self, path), mode="w")

    def move(self, source, target):
        self.objects[target] = self.objects.pop(source)

    def delete_file(self, path):
        del self.objects[path]

    def _unsupported(self, *arguments):
        raise NotImplementedError

    create_dir = delete_dir = delete_dir_contents = delete_root_dir_contents = _unsupported
    copy_file = open_append_stream = _unsupported
