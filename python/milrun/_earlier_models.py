"""Lets an MLModel that was made before the patch predict. coremltools left it without a proxy."""

import tempfile
from typing import Any

_SETTLED = "_milrun_settled"


class LateProxy:
    """Stands for `MLModel.__proxy__`, and opens such a model when that is first read.

    A model that is made after the patch sets the attribute through this object, so one that skips its load stays so.
    """

    def __get__(self, model: Any, owner: type | None = None) -> Any:
        if model is None:
            return self
        if _SETTLED not in vars(model):
            proxy, _, model._framework_error = _open(model)
            self.__set__(model, proxy)
        return vars(model)["__proxy__"]

    def __set__(self, model: Any, proxy: Any) -> None:
        vars(model).update({"__proxy__": proxy, _SETTLED: True})


def _open(model: Any) -> Any:
    if model.package_path is not None:
        return model._get_proxy_and_spec(model.package_path, model.compute_unit)
    # coremltools keeps no path of a model that is a single file.
    with tempfile.NamedTemporaryFile(suffix=".mlmodel") as file:
        file.write(model._spec.SerializeToString())
        file.flush()
        return model._get_proxy_and_spec(file.name, model.compute_unit)
