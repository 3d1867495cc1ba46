"""The CPU back end: the exported graph on ONNX Runtime, with no torch."""

import numpy as np
import onnxruntime

from tfr_cli.errors import ModelError
from tfr_cli.models.config import ModelConfig

FATAL_ONLY = 4


class OnnxRunner:
    block_frames = 24  # small enough for the activations to stay in the level-2 cache

    def __init__(self, graph: bytes, config: ModelConfig, rate: int, cutoff: float) -> None:
        self.config, self.rate = config, rate
        options = onnxruntime.SessionOptions()
        # Chunks and files are spread over the cores; that scales better than splitting small operations.
        options.intra_op_num_threads = 1
        options.log_severity_level = FATAL_ONLY
        # A memory plan is kept for each input length, which doubles the peak of a model that takes whole chunks.
        options.enable_mem_pattern = config.delay is not None
        # With the sizes fixed, the shape arithmetic and the position tables fold into constants.
        for axis, size in config.sizes(rate, cutoff).items():
            options.add_free_dimension_override_by_name(axis, size)
        try:
            self.session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"], enable_fallback=False)
        except Exception as error:  # ONNX Runtime's errors share no base class
            raise ModelError("the checkpoint's ONNX graph is damaged; delete it, or export it again") from error
        self.shapes = {tensor.name: tensor.shape for tensor in self.session.get_inputs()[1:]}

    def fresh_state(self) -> list[np.ndarray]:
        return [np.zeros(shape, np.float32) for shape in self.shapes.values()]

    def __call__(self, spectrum: np.ndarray, state: list[np.ndarray]) -> tuple[np.ndarray, list[np.ndarray]]:
        cleaned, *state = self.session.run(None, dict(zip(self.shapes, state, strict=True), spectrum=spectrum))
        return cleaned, state
