"""How one call is to run. `dispatch.target_for` decides it, and everything below is given it."""

import enum
from typing import NamedTuple


class Route(enum.StrEnum):
    """What surrounds the ops of a formula."""

    INLINE = enum.auto()  # Nothing: they run at once, or join the caller's graph.
    TRACED = enum.auto()  # A plain `tf.function` that takes any batch size.
    COMPILED = enum.auto()  # An XLA function for these shapes.
    SWAPPED = enum.auto()  # A plain function in the graph, which this process runs as COMPILED.


class Target(NamedTuple):
    """The default is plain stock ops, in place, for a CPU.

    Attributes:
        route: What surrounds the ops.
        native: Whether the native kernels run the parts that they cover.
        exportable: Whether the graph may hold only stock ops.
        under_xla: Whether XLA compiles the ops, in our function or in the caller's.
        on_cpu: Whether they are sure to run on a CPU.
        differentiated: Whether a tape follows them. Only set for an accelerator.
        among_parts: Whether they are those of one part among several.
    """

    route: Route = Route.INLINE
    native: bool = False
    exportable: bool = False
    under_xla: bool = False
    on_cpu: bool = True
    differentiated: bool = False
    among_parts: bool = False

    @property
    def for_cpu_compiler(self) -> bool:
        """Whether to take the forms that XLA makes the fastest CPU loops of."""
        return self.under_xla and self.on_cpu

    @property
    def for_accelerator(self) -> bool:
        """Whether to take the forms that suit a GPU's or a TPU's compiler."""
        return self.under_xla and not self.on_cpu

    @property
    def for_few_kernels(self) -> bool:
        """Whether to take the forms that let a GPU run a head's whole step in a kernel or a few.

        They cost a TPU passes, and a GPU seconds of compiling. A step that differentiates
        several parts needs many kernels with or without them.
        """
        return self.for_accelerator and not (self.among_parts and self.differentiated)

    def for_parts(self) -> "Target":
        return self._replace(among_parts=True)

    def for_stock_ops(self) -> "Target":
        """The target of the same formula as stock ops, in place."""
        return self._replace(route=Route.INLINE, native=False)
