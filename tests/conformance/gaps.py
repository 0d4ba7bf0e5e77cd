"""Everything that the conformance run excuses, each with its reason."""

import itertools
from dataclasses import dataclass
from fnmatch import fnmatchcase

from tests.conformance.bounds import (
    Bound,
    Instead,
    OnlyResults,
    Rounding,
    contiguous,
    out_like_input,
)


@dataclass(frozen=True)
class Gap:
    """Cases that are known to differ. The run fails if one is beyond the bound, or agrees."""

    reason: str
    bound: Bound
    lines: str  # each has a name, suites between commas, and dtypes
    # Which of them differ depends on the CPU's kernels, so the gap closes only if all agree.
    by_chance: bool = False

    def cases(self):
        for name, suites, *dtypes in map(str.split, self.lines.strip().splitlines()):
            yield from itertools.product(suites.split(","), [name], dtypes)


@dataclass(frozen=True)
class AtenCall:
    """Core ATen ops that may run PyTorch's CPU kernel, in the cases that match.

    All but the reason are globs between spaces. `ops` are overloads, without their `aten::`.
    """

    ops: str
    reason: str
    dtypes: str = "*"
    names: str = "*"
    suites: str = "*"

    def covers(self, overload, case):
        subjects = (overload.removeprefix("aten::"), case.dtype, case.name, case.suite)
        patterns = (self.ops, self.dtypes, self.names, self.suites)
        return all(
            any(fnmatchcase(subject, glob) for glob in globs.split())
            for subject, globs in zip(subjects, patterns, strict=True)
        )


GAPS = [
    Gap(
        "eager's scalar loop for short or strided half tensors rounds twice in `add(alpha=)` and"
        " `rsqrt`; the device rounds once, as eager's vector loop does",
        Rounding(times_eager=2, epsilons=1),
        """
        add forward,out,inplace float16
        sub forward,out,inplace,noncontiguous bfloat16 float16
        rsub forward bfloat16 float16
        rsub noncontiguous float16
        acos gradients bfloat16 float16
        asin gradients bfloat16 float16
        rsqrt gradients bfloat16 float16
        nn.functional.normalize gradients bfloat16
        _foreach_add foreach bfloat16 float16
        _foreach_sub foreach float16
        Adadelta optimizers float16
        Adafactor optimizers bfloat16 float16
        Adagrad optimizers bfloat16 float16
        Adam optimizers bfloat16 float16
        AdamW optimizers bfloat16 float16
        Adamax optimizers bfloat16 float16
        Muon optimizers bfloat16
        NAdam optimizers bfloat16 float16
        RAdam optimizers bfloat16 float16
        RMSprop optimizers bfloat16 float16
        """,
        by_chance=True,
    ),
    Gap(
        "momentum or a history of steps carries that rounding of `add(alpha=)` forward",
        Rounding(times_eager=4, epsilons=2),
        """
        SGD optimizers bfloat16 float16
        LBFGS optimizers bfloat16 float16
        """,
        by_chance=True,
    ),
    Gap(
        "eager rounds partial results to the half type, where the device keeps float32 or adds in"
        " another order",
        Rounding(times_eager=2, epsilons=1),
        """
        addmv inplace bfloat16
        cov gradients bfloat16
        _unsafe_masked_index_put_accumulate noncontiguous bfloat16
        _native_batch_norm_legit noncontiguous bfloat16 float16
        native_batch_norm noncontiguous,out bfloat16 float16
        nn.functional.batch_norm noncontiguous bfloat16 float16
        nn.functional.conv1d gradients bfloat16 float16
        nn.functional.conv2d gradients bfloat16 float16
        nn.functional.conv3d gradients bfloat16 float16
        nn.functional.conv_transpose1d forward,noncontiguous bfloat16 float16
        nn.functional.conv_transpose2d forward,noncontiguous bfloat16 float16
        nn.functional.conv_transpose2d gradients bfloat16
        nn.functional.conv_transpose3d forward,noncontiguous bfloat16 float16
        nn.functional.linear_cross_entropy gradients bfloat16
        nn.functional.linear_cross_entropy.chunked forward,gradients,noncontiguous bfloat16 float16
        nn.functional.nll_loss forward bfloat16 float16
        nn.functional.nll_loss gradients,noncontiguous bfloat16
        nn.functional.scaled_dot_product_attention forward,gradients bfloat16 float16
        torch.ops.aten._scaled_dot_product_flash_attention_for_cpu forward bfloat16 float16
        torch.ops.aten._scaled_dot_product_flash_attention_for_cpu gradients bfloat16 float16
        nn.CrossEntropyLoss modules float16
        nn.LinearCrossEntropyLoss modules bfloat16 float16
        """,
        by_chance=True,
    ),
    Gap(
        "terms that nearly cancel are added in another order",
        Rounding(times_eager=4, epsilons=8),
        """
        bmm forward,noncontiguous float32
        matmul forward,gradients,out float32
        matmul forward,noncontiguous complex64
        _foreach_mm foreach complex64
        __rmatmul__ forward,gradients float32
        mv forward float32
        cov gradients float32
        cov forward int32
        linalg.householder_product gradients float32 complex64
        linalg.lstsq gradients float32 complex64
        linalg.lstsq.grad_oriented gradients float32
        linalg.multi_dot gradients,out,noncontiguous float32
        linalg.multi_dot noncontiguous complex64
        linalg.pinv.hermitian gradients float32
        pow gradients float32
        nn.functional.conv2d forward float32 complex64
        nn.functional.conv2d noncontiguous complex64
        nn.functional.conv3d forward,gradients float32 complex64
        nn.functional.conv_transpose1d forward float32
        nn.functional.conv_transpose1d noncontiguous float32 complex64
        nn.functional.conv_transpose3d forward,gradients,noncontiguous float32 complex64
        nn.functional.conv_transpose3d channels_last float32
        nn.functional.linear_cross_entropy gradients float32
        nn.functional.multi_head_attention_forward forward,gradients,noncontiguous float32
        torch.ops.aten._scaled_dot_product_flash_attention_for_cpu forward,gradients float32
        aten::_scaled_dot_product_flash_attention_for_cpu lowered float32
        aten::_scaled_dot_product_flash_attention_for_cpu_backward lowered float32
        nn.LazyConv3d modules float32
        nn.MultiheadAttention modules float32
        nn.Transformer modules float32
        nn.TransformerEncoder modules float32
        """,
        by_chance=True,
    ),
    Gap(
        "over a single element the device gives the exact zero, and eager its rounding error",
        # The float64 run has such an error too, though a far smaller one.
        Rounding(times_eager=0.001, epsilons=1),
        """
        native_layer_norm forward,noncontiguous bfloat16 float16
        native_layer_norm gradients float32
        nn.functional.layer_norm gradients float32
        """,
        by_chance=True,
    ),
    Gap(
        "the CPU's kernel fills an `out` with gaps wrongly",
        Instead(contiguous, "for a contiguous `out`"),
        """
        nn.functional.avg_pool3d out float32 float64 int64
        nn.functional.gelu out float32 bfloat16
        """,
        by_chance=True,
    ),
    Gap(
        "the CPU's kernel needs room for every term in the `out` of a reduced loss",
        Instead(out_like_input, "for such an `out`", "doesn't match the broadcast shape"),
        "aten::binary_cross_entropy.out lowered float32",
    ),
    Gap(
        "the CPU refuses these strides for an input without a batch; the device takes them",
        Instead(contiguous, "for a contiguous input", "Unsupported memory format"),
        "nn.functional.max_pool3d channels_last float32",
    ),
    Gap(
        "results that only the gradient reads are always filled; the CPU may leave them empty",
        OnlyResults(("output 1", "output 2", "output 3")),
        """
        aten::_embedding_bag lowered float32
        aten::_embedding_bag_forward_only lowered float32
        """,
    ),
]

# Not run, as the CPU's own answer is undefined: (suite, name) and the reason.
NO_REFERENCE = {
    (suite, "torch.ops.aten._scaled_dot_product_flash_attention_for_cpu"): (
        "the CPU kernel takes the last stride to be 1, and reads other memory"
    )
    for suite in ("noncontiguous", "channels_last")
}

ATEN_CALLS = [
    AtenCall("nonzero*", "the size of the output depends on values"),
    AtenCall("index.*", "with a mask, the size depends on values", names="__getitem__ index_put"),
    AtenCall("topk*", "the input is a scalar or empty, or k is 0"),
    AtenCall("randperm* *linalg_* _fft_*", "a library kernel is the right tool"),
    AtenCall("_pdist_forward*", "PyTorch's kernel is faster for rows of more than 16"),
    AtenCall(
        "convolution*",
        "empty inputs and integers are left to the library",
    ),
    AtenCall("var.*", "eager warns if there are no degrees of freedom", names="var var.unbiased"),
    AtenCall("arange.*", "fractional bounds for integers", dtypes="*int*", names="arange"),
    AtenCall(
        "add.* add_.* eq.Scalar fill_.Scalar hardtanh* sub*",
        "whether a negative scalar wraps, clamps or raises is each kernel's decision",
        dtypes="uint8",
    ),
    AtenCall("pow*", "a truth value has no arithmetic of its own", dtypes="bool"),
    AtenCall(
        "mm.out",
        "`matmul` has it resize an `out` with elements",
        names="matmul nn.functional.linear",
        suites="out",
    ),
    AtenCall(
        "prod* _adaptive_avg_pool3d* _adaptive_avg_pool2d_backward*",
        "eager rounds half types after each term, in its kernel's order",
        dtypes="*float16",
    ),
    AtenCall(
        "*", "only the arithmetic and products of complex numbers are lowered", dtypes="complex64"
    ),
    AtenCall(
        "*",
        "these make complex numbers from real ones",
        names="fft.* stft complex polar cfloat cdouble chalf view_as_complex linalg.eig"
        " linalg.eigvals",
    ),
    AtenCall(
        "*.*out*",
        "whether an op casts to an `out` of another dtype is its kernel's decision",
        suites="lowered",
    ),
    AtenCall(
        "div.out",
        "its `out` has another dtype",
        dtypes="float16",
        names="*CrossEntropy* *.chunked*",
    ),
]
