"""`check` names the op of a fault that is planted in a PyTorch model, and its printed remedy removes the fault."""

import json
import re

import numpy as np
import pytest

import milrun
from support import MILRUN, run

pytestmark = pytest.mark.torch

WIDTH, TOKENS, LAYERS = 64, 12, 3


def rms_norm(x, epsilon=1e-5):
    return x * (x.pow(2).mean(-1, keepdim=True) + epsilon).rsqrt()


def massive_channel(torch, x):
    gain = torch.ones(TOKENS, WIDTH)
    gain[0, 7] = 3000
    return rms_norm(x.abs() * gain + 0.1)


def make_network(torch, norm=None, mask=None, head=None):
    """A small transformer that is sound unless one of its parts is replaced. Its last three tokens are padding."""
    norm = norm or (lambda torch, x: rms_norm(x))
    mask = mask or (lambda torch, scores, keep: scores.masked_fill(keep[None, :] == 0, -torch.inf))
    head = head or (lambda torch, x: x)

    class Layer(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.qkv, self.out = torch.nn.Linear(WIDTH, 3 * WIDTH), torch.nn.Linear(WIDTH, WIDTH)

        def forward(self, x, keep):
            q, k, v = self.qkv(norm(torch, x)).chunk(3, -1)
            return x + self.out(mask(torch, q @ k.T / 8, keep).softmax(-1) @ v)

    class Network(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = torch.nn.ModuleList(Layer() for _ in range(LAYERS))

        def forward(self, x, keep):
            for layer in self.layers:
                x = layer(x, keep)
            return head(torch, x)

    torch.manual_seed(0)
    return Network().eval(), {"x": torch.randn(TOKENS, WIDTH), "keep": (torch.arange(TOKENS) < TOKENS - 3).float()}


def convert(ct, torch, network, inputs, target, **options):
    return ct.convert(
        torch.jit.trace(network, tuple(inputs.values())),
        inputs=[ct.TensorType(name, value.shape, np.float32) for name, value in inputs.items()],
        outputs=[ct.TensorType("y", dtype=np.float32)],
        minimum_deployment_target=ct.target[target],
        **options,
    )


def lowest(torch):
    return torch.finfo(torch.float32).min


def attend_to_nothing(torch, x):
    mask = torch.full((TOKENS, TOKENS), lowest(torch)).triu()
    return torch.nn.functional.scaled_dot_product_attention(x[None], x[None], x[None], mask)[0]


# The parts to replace, then the kind of the first fault and its op.
FAULTS = {
    "squares overflow": ({"norm": massive_channel}, "overflow", "pow"),
    "fully masked row": (
        {"mask": lambda torch, scores, keep: scores.masked_fill(keep[:, None] * keep == 0, lowest(torch))},
        "nan",
        "softmax",
    ),
    "mask times zero": (
        {"mask": lambda torch, scores, keep: scores + (1 - keep[:, None] * keep) * lowest(torch)},
        "nan",
        "mul",
    ),
    "fully masked row in attention": ({"head": attend_to_nothing}, "nan", "scaled_dot_product_attention"),
    "epsilon of normalize": (
        {"norm": lambda torch, x: torch.nn.functional.normalize(x * 1e-5 * 1e-4, dim=-1)},
        "epsilon",
        "real_div",
    ),
    "epsilon under a root": ({"norm": lambda torch, x: rms_norm(x * 1e-5, 1e-12)}, "epsilon", "rsqrt"),
    "epsilon of a reciprocal": ({"head": lambda torch, x: x.relu() * (x.relu() + 1e-10).pow(-1)}, "epsilon", "pow"),
    "epsilon of a layer norm": (
        {"norm": lambda torch, x: torch.nn.functional.layer_norm(x * 5e-5, [WIDTH], eps=1e-12)},
        "epsilon",
        "layer_norm",
    ),
    "epsilons that become zero": (
        {"head": lambda torch, x: x.relu() / (x.relu() + torch.full([WIDTH * TOKENS], 1e-10).view(TOKENS, 1, WIDTH))},
        "epsilon",
        "real_div",
    ),
    "softmax then log": ({"head": lambda torch, x: (x * 8).softmax(-1).log()}, "underflow", "log"),
}


@pytest.mark.parametrize("target", ["iOS16", "iOS18"])
@pytest.mark.parametrize("fault", FAULTS)
def test_the_printed_remedy_removes_the_fault(ct, tmp_path, fault, target):
    import torch

    parts, kind, op = FAULTS[fault]
    if op == "scaled_dot_product_attention" and target == "iOS16":
        op = "softmax"
    network, inputs = make_network(torch, **parts)
    expected = network(**inputs).detach().numpy()
    np.savez(tmp_path / "in.npz", **inputs)

    def snr_db(path):
        y = milrun.Model(path, precision="fp16").predict(inputs)["y"]
        return np.nan_to_num(20 * np.log10(np.linalg.norm(expected) / np.linalg.norm(y - expected)))

    convert(ct, torch, network, inputs, target).save(faulty := str(tmp_path / "faulty.mlpackage"))
    report = json.loads(run(MILRUN, "check", faulty, "-i", tmp_path / "in.npz", "--json", status=3))
    first = report["findings"][0]
    assert (first["severity"], first["kind"], first["op"]) == ("fault", kind, op)
    assert not {"norm", "mask"} & set(parts) or "layers_0" in first["scope"]
    assert snr_db(faulty) < 35

    text = run(MILRUN, "check", faulty, "-i", tmp_path / "in.npz", status=3)
    remedy = {}
    exec(re.search(r"^import re$.*?^compute_precision.*?$", text, re.MULTILINE | re.DOTALL)[0], remedy)
    fixed = convert(ct, torch, network, inputs, target, compute_precision=remedy["compute_precision"])
    fixed.save(path := str(tmp_path / "fixed.mlpackage"))
    after = json.loads(run(MILRUN, "check", path, "-i", tmp_path / "in.npz", "--json"))
    assert snr_db(path) > 50
    assert {tensor["dtype"] for tensor in after["tensors"] if tensor["op"] == "linear"} == {"fp16"}


SOUND = {
    "a mask of -inf": {},
    "a mask of the lowest fp32": {"mask": lambda torch, scores, keep: scores.masked_fill(keep == 0, lowest(torch))},
    "masks whose sum overflows": {"mask": lambda torch, scores, keep: scores + (keep - 1) * 6e4 + (keep - 1) * 5e4},
    "a sigmoid whose exp overflows": {"head": lambda torch, x: x / (1 + (-10 * x).exp())},
    "a tanh of what overflows": {"head": lambda torch, x: (x * 50).pow(3).tanh()},
}


@pytest.mark.parametrize("case", SOUND)
def test_what_does_no_harm_is_no_fault(ct, case):
    import torch

    network, inputs = make_network(torch, **SOUND[case])
    report = milrun.check(convert(ct, torch, network, inputs, "iOS18"), inputs)
    assert report.findings
    assert not report.faults, report


def test_a_fresh_conversion_knows_its_scopes(ct):
    import torch

    network, inputs = make_network(torch, norm=massive_channel)
    assert milrun.check(convert(ct, torch, network, inputs, "iOS18"), inputs).faults[0].scope.endswith("0")


def test_a_finite_mask_mends_a_fully_masked_row(ct):
    import torch

    network, inputs = make_network(torch, mask=lambda torch, scores, keep: scores + (1 - keep[:, None] * keep) * -1e4)
    assert milrun.check(convert(ct, torch, network, inputs, "iOS18"), inputs).findings == []
