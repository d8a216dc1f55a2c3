"""Records the PyTorch calls of one run, and writes them out as a plain Python function.

That function is eager PyTorch without the cost of an interpreter. Whatever does not depend on an input or a state is
computed once, here. A chain of views becomes one view, and a tensor is freed after its last use.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode

VARIABLE = re.compile(r"\bv\d+\b")


@dataclass
class Line:
    # None for a call that changes a tensor in place.
    result: str | None
    call: str


def geometry(tensor: Tensor) -> tuple[Any, ...]:
    return tuple(tensor.shape), tensor.stride(), tensor.storage_offset()


class Recorder(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, inputs: Sequence[Tensor], states: Sequence[Tensor]) -> None:
        super().__init__()
        self.lines: list[Line] = []
        self.constants: dict[str, Any] = {}
        # By the id of each tensor that varies from call to call. Holding the tensor keeps its id from being reused.
        self.names: dict[int, tuple[str, Tensor]] = {}
        # The tensor that owns each storage, by the storage's id.
        self.owners: dict[int, Tensor] = {}
        self.parameters = [self.own(tensor, f"v{index}") for index, tensor in enumerate(inputs)]
        for tensor in states:
            self.own(tensor, self.constant(tensor))

    def varies(self, value: Any) -> bool:
        return any(map(self.varies, value)) if isinstance(value, list | tuple) else id(value) in self.names

    def own(self, tensor: Tensor, name: str) -> str:
        self.names[id(tensor)] = name, tensor
        self.owners[id(tensor.untyped_storage())] = tensor
        return name

    def constant(self, value: Any) -> str:
        self.constants[name := f"c{id(value)}"] = value
        return name

    def text(self, value: Any) -> str:
        if isinstance(value, list | tuple):
            return f"({''.join(f'{self.text(item)}, ' for item in value)})"
        if self.varies(value):
            return self.names[id(value)][0]
        return repr(value) if isinstance(value, int | float | str | None) else self.constant(value)

    def assign(self, call: str) -> str:
        name = f"v{len(self.parameters) + len(self.lines)}"
        self.lines.append(Line(name, call))
        return name

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        result = function(*args, **kwargs)
        if not self.varies([*args, *kwargs.values()]):
            return result
        if not isinstance(result, Tensor):
            # The layout, and a property such as the shape, are the same on every call.
            if function.__name__ not in ("__get__", "is_contiguous"):
                raise NotImplementedError(f"{function.__name__} would bring a result to the host inside a call")
            return result

        is_in_place = function.__name__.endswith("_") and not function.__name__.endswith("__")
        owner = self.owners.get(id(result.untyped_storage()))
        if owner is not None and not is_in_place:
            name = self.text(owner)
            is_same = geometry(result) == geometry(owner)
            self.names[id(result)] = name if is_same else self.assign(f"{name}.as_strided{geometry(result)}"), result
            return result

        arguments = [*map(self.text, args), *(f"{key}={self.text(value)}" for key, value in kwargs.items())]
        call = f"{self.constant(function)}({', '.join(arguments)})"
        if is_in_place:
            self.lines.append(Line(None, call))
        else:
            self.own(result, self.assign(call))
        return result

    def function(self, outputs: Sequence[Tensor]) -> Callable[..., tuple[Tensor, ...]]:
        """It takes contiguous tensors of the recorded shapes."""
        backwards = [f"return {self.text(outputs)}"]
        needed = set(VARIABLE.findall(backwards[0]))
        for line in reversed(self.lines):
            if line.result is None or line.result in needed:
                if last_uses := set(VARIABLE.findall(line.call)) - needed:
                    backwards.append(f"del {', '.join(sorted(last_uses))}")
                backwards.append(f"{line.result} = {line.call}" if line.result else line.call)
                needed |= last_uses
        source = "\n    ".join([f"def call({', '.join(self.parameters)}):", *reversed(backwards)])
        namespace = {name: self.constants[name] for name in re.findall(r"\bc\d+\b", source)}
        exec(source, namespace)
        return namespace["call"]  # type: ignore[no-any-return]
