"""Kernel decorators and compiler settings. This module overrides private parts of numba."""

import copy
import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numba
from numba.core import config, types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.extending import register_jitable

# Kernels never allocate, so reference counting is off. There is no fast-math: log-densities
# need infinities, and sums have a fixed order so that results repeat exactly.
_OPTIONS: dict[str, Any] = {
    "_nrt": False,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "no_cpython_wrapper": True,
}
# Kernels use none of the Python that these serve: closures, `with`, `raise`, array expressions, or
# branches on types. Each would still walk every kernel.
_SKIPPED_PASSES = {
    *("WithLifting", "InlineClosureLikes", "MakeFunctionToJitFunction", "RewriteDynamicRaises"),
    *("RewriteSemanticConstants", "DeadBranchPrune", "NopythonRewrites"),
    *("InlineInlinables", "InlineOverloads"),
    *("FindLiterallyCalls", "LiteralUnroll", "LiteralPropagationSubPipelinePass"),
}


class _LinkOnlyLibrary(JITCodeLibrary):
    """Code that is only ever linked into the entry point, and is optimised there.

    Left alone, numba links, optimises and assembles each function again with every caller above
    it, which makes the first run several times as long.
    """

    def finalize(self) -> None:
        self._finalized = True

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _get_module_for_linking(self) -> Any:
        # The linker leaves out what nothing calls yet, so callers have to come first.
        own_module = JITCodeLibrary._get_module_for_linking
        callers_first = reversed(_collect_callees(self, {}))
        module = own_module(next(callers_first)).clone()
        for library in callers_first:
            module.link_in(own_module(library), preserve=True)
        return module


def _collect_callees(library: Any, found: dict[Any, None]) -> dict[Any, None]:
    if library not in found:
        for callee in library._linking_libraries if isinstance(library, _LinkOnlyLibrary) else ():
            _collect_callees(callee, found)
        found[library] = None
    return found


class _LinkOnlyCompiler(Compiler):
    library: type[_LinkOnlyLibrary] = _LinkOnlyLibrary

    def define_pipelines(self) -> Any:
        codegen = copy.copy(self.state.targetctx.codegen())
        codegen.set_env = lambda *_: None  # There is no machine code yet to attach it to.
        self.state.library = self.library(codegen, "kernel")
        [pipeline] = super().define_pipelines()
        pipeline.passes = [p for p in pipeline.passes if p[0].__name__ not in _SKIPPED_PASSES]
        return [pipeline]


class _OutlinedLibrary(_LinkOnlyLibrary):
    def add_ir_module(self, module: Any) -> None:
        for function in module.functions:
            if not function.is_declaration:
                function.attributes.add("noinline")
        super().add_ir_module(module)


class _OutlineCompiler(_LinkOnlyCompiler):
    library = _OutlinedLibrary


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Mark a function that only other compiled code calls."""
    return register_jitable(pipeline_class=_LinkOnlyCompiler, **_OPTIONS)(function)


def inline_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Mark a kernel that belongs inside its caller's loop."""
    options = _OPTIONS | {"forceinline": True}
    return register_jitable(pipeline_class=_LinkOnlyCompiler, **options)(function)


def outlined_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Mark a kernel whose many constants would weigh on every path through its caller."""
    return register_jitable(pipeline_class=_OutlineCompiler, **_OPTIONS)(function)


def compile_to_object_code(function: Callable[[int], None]) -> tuple[str, bytes]:
    """Compile a function of one address. Returns its symbol and its object file."""
    # The loops over rows are SIMD already, and vectorizing the short other loops slows them.
    with _override_numba_settings(LOOP_VECTORIZE=0, SLP_VECTORIZE=0), _disable_garbage_collection():
        dispatcher: Any = numba.njit(**_OPTIONS)(function)
        dispatcher.compile((types.int64,))
    [result] = dispatcher.overloads.values()
    return result.fndesc.llvm_func_name, result.library._get_compiled_object()


@contextmanager
def _disable_garbage_collection() -> Iterator[None]:
    """The compiler keeps most of what it makes, so looking for garbage only slows it."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


@contextmanager
def _override_numba_settings(**settings: Any) -> Iterator[None]:
    before = {key: getattr(config, key) for key in settings}
    vars(config).update(settings)
    try:
        yield
    finally:
        vars(config).update(before)
