"""Which kernels this process runs, or why not, for `seed-dist doctor`."""

from collections.abc import Iterator

from seed_dist._src.backends import building, choice, hooks, library, native
from seed_dist._src.errors import Unavailable


def of_kernels() -> Iterator[tuple[str, str]]:
    """Pairs of a subject and its state. It builds the native library if that is missing."""
    chosen, reason = choice.chosen(), None
    yield "Choice of kernels", chosen
    if chosen == "portable":
        reason = "the choice is portable"
    else:
        try:
            yield "Native library", f"{library.load().path} ({building.instruction_set()[0]})"
        except Unavailable as error:
            if chosen == "native":
                raise
            reason = str(error)
        if hooks.has_accelerator() and not reason:
            reason = "there is a GPU or TPU; native kernels run only under tf.device('CPU')"
    kernels = f"stock ops: {reason}" if reason else "native kernels"
    yield "Eager code, learners", kernels
    if not (reason or building.WORKS_IN_XLA):
        yield "XLA, learners too", "stock ops: this TensorFlow cannot call native kernels there"
    if chosen == "auto" and not reason:
        kernels = (
            "native kernels, swapped in for the stock ops that it holds"
            if native.swap_works()
            else "stock ops: a trial graph did not get the native kernels"
        )
    yield "Your own tf.function", kernels
