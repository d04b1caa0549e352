"""Writes a LiteRT model whose weights were left open, with the weights filled in.

TensorFlow 2.22's converter can do this itself, but takes ten times the weights' memory and stops at 2 GB. In
int8 it also gives the embedding a single scale for all tokens, and stores a tied one twice.
"""

from collections.abc import Mapping
from typing import Any, BinaryIO

import flatbuffers
import numpy as np
from tensorflow.lite.python import schema_py_generated as schema

_ALIGNMENT = 64
_OPS = schema.BuiltinOperator


def write_model(file: BinaryIO, converted: bytes, weights: Mapping[str, Any], quantized: set[str]) -> None:
    """Makes constants of the signatures' inputs that `weights` names, in int8 if `quantized` names them.

    Their bytes follow the flatbuffer, which holds only their offsets.
    """
    model = schema.ModelT.InitFromPackedBuf(converted, 0)
    buffers = {}
    for name, weight in weights.items():
        tensors = _take_inputs(model, name)
        if tensors:
            buffers[name] = buffer = schema.BufferT()
            buffer.size = int(np.prod(weight.shape)) * (1 if name in quantized else 4)
            buffer.offset = 1  # Like the real offset, it takes 8 bytes. 0 would take none.
            for tensor in tensors:
                tensor.buffer, tensor.name = len(model.buffers), weight.path
                if name in quantized:
                    _describe_int8(tensor, _scales(weight.numpy()))
            model.buffers.append(buffer)
    for graph in model.subgraphs:
        _use_int8_ops(model, graph)

    end = len(_packed(model))
    for buffer in buffers.values():
        buffer.offset = -(-end // _ALIGNMENT) * _ALIGNMENT
        end = buffer.offset + buffer.size
    file.write(_packed(model))
    for name, buffer in buffers.items():
        values = weights[name].numpy()
        file.seek(buffer.offset)
        file.write(np.rint(values / _scales(values)).astype("int8") if name in quantized else values)


def _scales(matrix: np.ndarray) -> np.ndarray:
    """Returns `[rows, 1]`: one for each output of a kernel, and for each token of the embedding."""
    largest = np.abs(matrix).max(axis=1, keepdims=True)
    return np.maximum(largest / 127, np.float32(1e-30))


def _take_inputs(model: Any, name: str) -> list[Any]:
    """Removes an input from every signature, and returns its tensor in each graph that reads it."""
    tensors = []
    for signature in model.signatureDefs:
        graph = model.subgraphs[signature.subgraphIndex]
        index = next(entry.tensorIndex for entry in signature.inputs if entry.name.decode() == name)
        signature.inputs = [entry for entry in signature.inputs if entry.tensorIndex != index]
        graph.inputs = [other for other in graph.inputs if other != index]
        if any(index in operator.inputs for operator in graph.operators):
            tensors.append(graph.tensors[index])
    return tensors


def _describe_int8(tensor: Any, scales: np.ndarray) -> None:
    tensor.type, tensor.quantization = schema.TensorType.INT8, schema.QuantizationParametersT()
    tensor.quantization.scale = scales.ravel()
    tensor.quantization.zeroPoint = np.zeros(len(scales), "int64")


def _use_int8_ops(model: Any, graph: Any) -> None:
    """Products quantize their other input as they run, and a lookup scales the rows that it finds."""
    for operator in graph.operators:
        if not any(i >= 0 and graph.tensors[i].type == schema.TensorType.INT8 for i in operator.inputs):
            continue
        if model.operatorCodes[operator.opcodeIndex].builtinCode == _OPS.GATHER:
            operator.opcodeIndex = _op_code(model, _OPS.EMBEDDING_LOOKUP, version=4)
            operator.inputs = list(operator.inputs)[::-1]
            operator.builtinOptionsType, operator.builtinOptions = schema.BuiltinOptions.NONE, None
        elif model.operatorCodes[operator.opcodeIndex].builtinCode == _OPS.FULLY_CONNECTED:
            operator.opcodeIndex = _op_code(model, _OPS.FULLY_CONNECTED, version=12)
            operator.builtinOptions.asymmetricQuantizeInputs = True


def _op_code(model: Any, builtin: int, version: int) -> int:
    """Returns the index of an op at the version that has a scale for each row."""
    known = [(code.builtinCode, code.version) for code in model.operatorCodes]
    if (builtin, version) in known:
        return known.index((builtin, version))
    code = schema.OperatorCodeT()
    code.builtinCode, code.deprecatedBuiltinCode, code.version = builtin, builtin, version
    model.operatorCodes.append(code)
    return len(known)


def _packed(model: Any) -> bytes:
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())
