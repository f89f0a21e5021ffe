"""What a node is called in reports and in --keep-float."""

import re
from itertools import pairwise

import onnx

_MODULE_OPERATORS = re.compile(r"Conv|Gemm|MatMul|LSTM|GRU|Normalization|Pool")


def layer_name(node: onnx.NodeProto) -> str:
    """The node's name or, from either of PyTorch's exporters, the path of its module as in a state dict."""
    recorded = {entry.key: entry.value for entry in node.metadata_props}
    scopes = re.findall(r"'([^']*)'", str(recorded.get("pkg.torch.onnx.name_scopes", "")))
    if len(scopes) > 1:
        # A convolution that has absorbed a batch norm has the scope of the norm, but the name of its own weights.
        owners = (name.removesuffix(".weight") for name in node.input if name.endswith(".weight"))
        module, call, number = next(owners, scopes[-2]), scopes[-1], ""
    elif match := re.fullmatch(rf"/(?:(.+)/)?({re.escape(node.op_type)}(_\d+)?)", node.name):
        path, call, number = match.groups("")
        module = ".".join(
            scope for scope, inner in pairwise([*path.split("/"), ""]) if not inner.startswith(f"{scope}.")
        )
    else:
        return node.name or next(filter(None, node.output), node.op_type)
    return module + number if module and _MODULE_OPERATORS.search(node.op_type) else f"{module}.{call}".lstrip(".")
