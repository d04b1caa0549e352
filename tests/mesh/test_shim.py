import sys

import pytest
import tensorflow as tf

from t5keras.mesh import shim


def test_the_names_that_mesh_tensorflow_needs_are_gone_again():
    """If this fails because TensorFlow has them back, the stand-ins can go."""
    assert shim.mtf is sys.modules["mesh_tensorflow"]
    with pytest.raises(ImportError):
        from tensorflow.compat.v1 import estimator  # noqa: F401
    with pytest.raises(ImportError):
        from tensorflow.python.framework.ops import register_tensor_conversion_function  # noqa: F401
    assert tf.executing_eagerly() and tf.compat.v1.control_flow_v2_enabled()


def test_grappler_is_off_only_inside():
    from tensorflow.python.eager import context

    def folds_constants():
        function = tf.function(lambda x: x + tf.sqrt(tf.constant([4.0] * 3)), autograph=False)
        with context.collect_graphs(optimized=True) as graphs:
            function(tf.ones(3))
        return not any("Sqrt" in node.op for graph in graphs for node in graph.node)

    before = folds_constants()
    with shim.without_grappler():
        inside = folds_constants()
    assert (before, inside, folds_constants()) == (True, False, True)
