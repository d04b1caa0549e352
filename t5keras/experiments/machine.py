"""Refuses a run that this machine cannot hold, before anything is downloaded or allocated."""

from t5keras.experiments import cluster
from t5keras.experiments.footprint import check_fits
from t5keras.experiments.plan import outline
from t5keras.experiments.schema import Experiment


def check_machine(experiment: Experiment) -> None:
    """It imports TensorFlow only for a mesh, or to look for GPUs where the host's memory is too small."""
    runtime = experiment.runtime
    reads_tf_config = runtime.strategy in ("auto", "multi_worker") and not runtime.on_tpu
    workers = max(cluster.size(), 1) if reads_tf_config else 1
    if runtime.layout and not runtime.on_tpu and workers == 1:
        outline(experiment)  # No devices would help a mesh that does not divide the model.

        from t5keras.experiments.devices import local_devices

        local_devices(runtime)
    check_fits(experiment, workers)
