"""Adds the stand-in to torch when this process imports that, if it ever does. Python runs this file as it starts."""

import ctypes
import os
import sys
from importlib.machinery import PathFinder, SourceFileLoader

from tests import cuda_stand_in


class TorchLoader(SourceFileLoader):
    def exec_module(self, module):
        library = ctypes.CDLL(os.environ[cuda_stand_in.LIBRARY_VARIABLE])
        super().exec_module(module)

        from tests.cuda_stand_in.torch_cuda import install

        install(library)


class SelfTestLoader(SourceFileLoader):
    def exec_module(self, module):
        super().exec_module(module)
        module.TIMED["cuda"] = (1, 64), 3, 2  # or `doctor` would time a hundred steps of BERT-base on the CPU


class Finder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        loader = {"torch": TorchLoader, "coherence.self_test": SelfTestLoader}.get(name)
        if loader is None:
            return None
        spec = PathFinder.find_spec(name, path)
        spec.loader = loader(name, spec.origin)
        return spec


if cuda_stand_in.is_in_use():
    sys.meta_path.insert(0, Finder)
