"""Small ONNX models, from text."""

import numpy as np
import onnx
import onnx.parser


def parsed(text, opset=18, **arrays):
    """A shape among `arrays` stands for random weights."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}, "own" : 1]>\n{text}')
    random = np.random.default_rng(0)
    for name, given in arrays.items():
        array = random.uniform(-1, 1, given).astype("float32") if isinstance(given, tuple) else np.asarray(given)
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


def convolutional():
    return parsed(
        """net (float[n, 2, h, w] image) => (float[n, 3] scores) {
            ["/body/body.0/Conv"] a = Conv <pads = [1, 0, 1, 2], strides = [2, 1]> (image, kernel, shift)
            ["/body/body.1/Norm"] b = BatchNormalization (a, gamma, beta, mean, variance)
            c = Relu (b)
            d = MaxPool <kernel_shape = [2, 2], pads = [1, 1, 1, 1]> (c)
            e = GlobalAveragePool (d)
            f = Flatten (e)
            g = Dropout (f)
            ["/head/Gemm"] scores = Gemm <transB = 1> (g, weight, bias)
        }""",
        kernel=(4, 2, 3, 3),
        variance=np.float32([1, 2, 3, 4]),
        weight=(3, 4),
        bias=(3,),
        **dict.fromkeys(("shift", "gamma", "beta", "mean"), (4,)),
    )


def attending():
    """With the arithmetic on shapes, the norm and the GELU that PyTorch writes for opset 14."""
    return parsed(
        """net (int64[n, t] ids) => (float[n, t, 9] scores)
        <int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[2] heads = {2, -1}, int64[2] last = {2, 3},
         float power = {2}, float epsilon = {1e-5}, float root = {1.4142135}, float unit = {1}, float half = {0.5}> {
            shape = Shape (ids)
            length = Gather (shape, one)
            places = Slice (positions, zero, length, zero)
            words = Gather (table, ids)
            x = Add (words, places)
            mean = ReduceMean <axes = [-1]> (x)
            centred = Sub (x, mean)
            squares = Pow (centred, power)
            variance = ReduceMean <axes = [-1]> (squares)
            safe = Add (variance, epsilon)
            deviation = Sqrt (safe)
            standard = Div (centred, deviation)
            scaled = Mul (standard, gamma)
            normal = Add (scaled, beta)
            product = MatMul (normal, weight)
            sum = Add (bias, product)
            shrunk = Div (sum, root)
            error = Erf (shrunk)
            raised = Add (error, unit)
            gated = Mul (sum, raised)
            active = Mul (gated, half)
            split = Concat <axis = 0> (shape, heads)
            parts = Reshape (active, split)
            q = Transpose <perm = [0, 2, 1, 3]> (parts)
            k = Transpose <perm = [0, 2, 3, 1]> (parts)
            raw = MatMul (q, k)
            ends = Concat <axis = 0> (length, length)
            starts = Concat <axis = 0> (zero, zero)
            cut = Slice (mask, starts, ends, last)
            masked = Add (raw, cut)
            shares = Softmax <axis = -1> (masked)
            mixed = MatMul (shares, q)
            back = Transpose <perm = [0, 2, 1, 3]> (mixed)
            whole = Shape (x)
            joined = Reshape (back, whole)
            columns = Transpose (table)
            scores = MatMul (joined, columns)
        }""",
        14,
        table=(9, 4),
        positions=(8, 4),
        weight=(4, 4),
        mask=np.triu(np.full((1, 1, 8, 8), -1e9, "float32"), 1),
        **dict.fromkeys(("gamma", "beta", "bias"), (4,)),
    )


def with_functions():
    return parsed(
        """net (float[n, t, 3] x) => (float[n, t, 3] y, float[n, 3] total) <int64[1] steps = {1}> {
            ["block"] a = own.Scaled <factor = 3.0> (x, weight)
            b = own.Scaled <factor = 0.5> (a, weight)
            largest = ReduceMax <keepdims = 0> (b)
            limit = Constant <value_float = 0.5> ()
            is_large = Greater (largest, limit)
            y = If <then_branch = yes () => (float[n, t, 3] r) { r = Tanh (b) },
                    else_branch = no () => (float[n, t, 3] s) { s = Add (b, x) }> (is_large)
            start = ReduceMean <keepdims = 0> (y, steps)
            total = Scan <num_scan_inputs = 1, scan_input_axes = [1], body = turn (float[n, 3] s, float[n, 3] each)
                => (float[n, 3] next) { p = MatMul (s, weight) next = Add (p, each) }> (start, y)
        }
        <domain: "own", opset_import: ["" : 18]>
        Scaled <factor> (x, w) => (y) {
            k = Constant <value_float: float = @factor> ()
            p = MatMul (x, w)
            y = Mul (p, k)
        }""",
        weight=(3, 3),
    )


EVERY_GRAPH = [convolutional, attending, with_functions]
