"""The relation between a per-sample method, such as `extract`, and its `extract_batch`."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from multibio.contracts.errors import Failure, PluginError


@cache
def has_batch_method(component_class: Any) -> bool:
    """Return whether the class has a batch method that is not the contract's default loop.

    An inherited one does not count if a subclass overrides the per-sample method or `run`.
    """
    method_name = component_class._method_name
    for base_class in component_class.__mro__:
        members = vars(base_class)
        if f"{method_name}_batch" in members:
            return "_method_name" not in members
        if method_name in members or "run" in members:
            break
    return False


def derive_sample_method(component_class: Any) -> None:
    """Implement an abstract per-sample method by the batch method that the class defines."""
    method_name = component_class._method_name
    batch_method = vars(component_class).get(f"{method_name}_batch")
    is_abstract = getattr(getattr(component_class, method_name, None), "__isabstractmethod__", 0)
    if batch_method and is_abstract and "_method_name" not in vars(component_class):
        setattr(component_class, method_name, _wrap_batch_method(batch_method))


def call_batch_method(component: Any, items: Sequence[Sequence[Any]]) -> list[Any]:
    """Return the batch method's result for each of `items`, which are captures' input samples."""
    method_name = f"{component._method_name}_batch"
    results = getattr(component, method_name)(*map(list, zip(*items, strict=True)))
    return _validate_result_count(results, len(items), method_name)


def convert_batch_result(component: Any, result: Any) -> Any:
    """Return or raise what `run` does for the sample that gave `result`."""
    if isinstance(result, Failure):
        raise result
    return component._convert_result(result)


def _validate_result_count(results: Any, sample_count: int, method_name: str) -> list[Any]:
    """Return a batch method's `results` as a list, or raise `PluginError`."""
    result_count = len(results) if hasattr(results, "__len__") else type(results).__name__
    if result_count != sample_count:
        raise PluginError(
            f"`{method_name}` must return a list of {sample_count} results, one per sample, "
            f"not {result_count}"
        )
    return list(results)


def _wrap_batch_method(batch_method: Callable[..., Any]) -> Callable[..., Any]:
    def run_one_sample(self: Any, *images: Any) -> Any:
        results = batch_method(self, *([image] for image in images))
        (result,) = _validate_result_count(results, 1, batch_method.__name__)
        if isinstance(result, Failure):
            raise result
        return result

    return run_one_sample
