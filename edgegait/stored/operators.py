"""The operators that a file may hold. Their names and fields are part of the format, and a test pins them."""

from edgegait.ir import Op
from edgegait.ops import (
    activations,
    arithmetic,
    attention,
    audio,
    comparison,
    conversion,
    curves,
    delay,
    detection,
    elementary,
    fixed_audio,
    gait,
    imported,
    linear,
    movement,
    normalization,
    pooling,
    ranking,
    recurrent,
    resize,
    signal,
    svdf,
    svm_knn,
    tabular,
    trees,
    variance,
)

_NAMES = {
    activations: "Clamp LeakyRelu Elu Sigmoid Tanh HardSigmoid HardSwish Swish Gelu Softplus Abs Erf Exp Log Sqrt",
    arithmetic: "Add Subtract Multiply Divide Maximum Minimum",
    attention: "MatMul Attention CircularCorrelation",
    comparison: "Compare Where ArgMax",
    audio: "Frames Stft Bands Dct",
    conversion: "Quantize Dequantize Requantize Reinterpret Encode Cast",
    curves: "FineSigmoid FineTanh",
    delay: "DelayLine",
    detection: "Detections",
    elementary: "Floor Ceil Round Sin Cos CumulativeSum",
    imported: "IntegerArithmetic IntegerDivide IntegerCumulativeSum IntegerLogSoftmax IntegerUnitLength",
    fixed_audio: "FixedWindow Headroom ShiftLeft FixedRfft Energy BandRoots NoiseEstimate NoiseSubtraction Pcan "
    "FixedLog",
    gait: "GravityFrame Rms",
    linear: "Dense Conv",
    movement: "Reshape Transpose Slice Select Concat Pad",
    normalization: "Softmax LogSoftmax LayerNorm UnitLength",
    pooling: "MaxPool AveragePool Reduce",
    ranking: "TopK Gather",
    recurrent: "Lstm Gru",
    resize: "Bilinear",
    signal: "Signal Moments Extent Bins Histogram QuartileRange Spectrum SpectralEntropy MedianFrequency Correlation "
    "MutualInformation",
    svm_knn: "Levels Rbf Polynomial Hyperbolic Neighbours Vote Coupling",
    tabular: "MarkMissing Impute Buckets Mahalanobis WeightedMedian",
    svdf: "Svdf",
    trees: "Forest",
    variance: "SquaredDifference InverseRoot",
}
STORABLE: dict[str, type[Op]] = {
    name: getattr(module, name) for module, names in _NAMES.items() for name in names.split()
}


def name_of(op: Op) -> str:
    name = type(op).__name__
    assert STORABLE.get(name) is type(op), f"{name} is not in the table of stored operators"
    return name
