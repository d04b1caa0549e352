"""The loop of micro-batches and of decoding."""

from collections.abc import Callable, Sequence

import tensorflow as tf

from t5keras.mesh.shim import Tensor, mtf


def loop(body: Callable[..., Sequence[Tensor]], state: Sequence[Tensor]) -> list[Tensor]:
    """Runs `goes_on, *state = body(*state)` until `goes_on` is false, and returns the last state.

    What else the body returns is summed over the turns, and follows the state in the result. Each core sums
    its own share, and any sum across cores is taken once, at the end.
    """
    start = mtf.constant(state[0].mesh, True, dtype=tf.bool)
    return Loop(lambda _, *state: body(*state), [start, *state]).outputs[1:]


class Loop(mtf.WhileLoopOperation):
    """A SIMD mesh lowers it to a loop on each core. A placement mesh turns it from the host."""

    def __init__(self, body: Callable, inputs: list[Tensor]) -> None:
        # By default, as in `mtf.serialize_training_step`, ten turns may be in memory at a time.
        super().__init__(lambda goes_on, *_: goes_on, body, inputs, {"parallel_iterations": 1}, True)
        self.body, self.before_turn, self.after_turn = self._body_ops, self._body_inputs, self._body_outputs
