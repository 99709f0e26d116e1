from random import Random
from types import FunctionType, ModuleType

from transforms.user_code.dependencies import generators_of
from transforms.user_code.digest import digests_of


class LazyModule(ModuleType):
    def __getattr__(self, name):
        raise ImportError(f"it was loaded to find {name}")


class Proxy:
    __globals__ = property(lambda self: None)


def test_a_loader_may_refer_to_classes_of_functions_and_to_lazy_modules():
    odd = [FunctionType, Proxy, LazyModule("lazy")]

    def loader(path):
        return odd

    assert generators_of(loader) == []


def test_the_generator_of_an_import_hook_is_not_the_loaders(monkeypatch):
    own = Random(0)
    monkeypatch.setitem(globals(), "__loader__", [Random(1)])
    assert generators_of(lambda path: own) == [own]


def test_such_classes_count_in_the_digest():
    def loader_with(kind):
        return lambda path: kind

    assert digests_of(loader_with(FunctionType)) != digests_of(loader_with(ModuleType))
