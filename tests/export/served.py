"""An export as TensorFlow Serving holds it: in a graph-mode session."""

import tensorflow as tf
import tensorflow_text  # noqa: F401  Registers the SentencePiece ops.


class Served:
    def __init__(self, folder):
        self.folder, self.session = str(folder), tf.compat.v1.Session(graph=tf.Graph())
        with self.session.graph.as_default():
            self.meta_graph = tf.compat.v1.saved_model.load(self.session, ["serve"], self.folder)

    def run(self, columns, signature="serving_default", **options):
        signature = self.meta_graph.signature_def[signature]
        feeds = {signature.inputs[name].name: column for name, column in columns.items()}
        return self.session.run(
            {name: each.name for name, each in signature.outputs.items()}, feeds, **options
        )

    def outputs(self, **columns):
        return [text.decode() for text in self.run(columns)["outputs"]]

    def nodes(self):
        graph = self.meta_graph.graph_def
        return [*graph.node, *(node for function in graph.library.function for node in function.node_def)]

    def stored(self):
        """Returns the size and the dtype of each stored weight."""
        reader = tf.train.load_checkpoint(f"{self.folder}/variables/variables")
        dtypes, shapes = reader.get_variable_to_dtype_map(), reader.get_variable_to_shape_map()
        return [
            (tf.TensorShape(shapes[name]).num_elements(), dtype.name)
            for name, dtype in dtypes.items()
            if dtype != tf.string
        ]
