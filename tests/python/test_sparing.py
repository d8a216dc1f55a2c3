"""The layers that `compare` lists, and the configuration that spares them, as coremltools takes it."""

import numpy as np
import pytest

import milrun
from support import write_program

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(6, 64)).astype("f")
# The layers lie side by side, and each adds to the output by this much. Alone, each loses as much as any other.
GAINS = [0.1, 0.1, 3, 0.1, 2, 0.1]
WEIGHTS = RANDOM.normal(size=(len(GAINS), 160, 64)).astype("f") / 8
# coremltools goes by the names of ops. Their results are "var_2_weight_to_fp16" and so on.
COSTLY = ["op_2_weight_to_fp16", "op_4_weight_to_fp16"]


@pytest.fixture(scope="module")
def cto(ct):
    return ct.optimize.coreml


@pytest.fixture(scope="module")
def model(mb, convert):
    def function(x):
        total = None
        for index, gain in enumerate(GAINS):
            layer = mb.linear(x=x, weight=mb.const(val=WEIGHTS[index], name=f"{index}.weight"))
            part = mb.mul(x=mb.relu(x=layer), y=float(gain))
            total = part if total is None else mb.add(x=total, y=part)
        return total

    return convert(function, mb.TensorSpec((1, 64)))


def names_of_consts(spec):
    (block,) = spec.mlProgram.functions["main"].block_specializations.values()
    return [op.attributes["name"].immediateValue.tensor.strings.values for op in block.operations if op.type == "const"]


def dense_weights(model):
    return sorted(name for (name,) in names_of_consts(model.get_spec()) if name.endswith("_weight_to_fp16"))


def pasted(result):
    exec(result.candidates[0].config, variables := {})
    return variables


@pytest.mark.parametrize(
    ("function", "config", "options"),
    [
        ("palettize_weights", "OpPalettizerConfig", {"nbits": 2}),
        ("palettize_weights", "OpPalettizerConfig", {"nbits": 1}),
        ("palettize_weights", "OpPalettizerConfig", {"nbits": 1, "mode": "uniform"}),
        ("palettize_weights", "OpPalettizerConfig", {"nbits": 6, "mode": "uniform"}),
        (
            "palettize_weights",
            "OpPalettizerConfig",
            {"nbits": 3, "mode": "uniform", "granularity": "per_grouped_channel", "group_size": 16},
        ),
        ("palettize_weights", "OpPalettizerConfig", {"nbits": 2, "enable_per_channel_scale": True}),
        ("linear_quantize_weights", "OpLinearQuantizerConfig", {}),
        ("linear_quantize_weights", "OpLinearQuantizerConfig", {"dtype": "uint8", "granularity": "per_tensor"}),
        ("linear_quantize_weights", "OpLinearQuantizerConfig", {"dtype": "uint4", "mode": "linear"}),
        (
            "linear_quantize_weights",
            "OpLinearQuantizerConfig",
            {"dtype": "int4", "granularity": "per_block", "block_size": 16},
        ),
        ("prune_weights", "OpMagnitudePrunerConfig", {"target_sparsity": 0.6}),
    ],
    ids=str,
)
def test_the_config_spares_the_listed_layers_and_no_others(cto, model, function, config, options):
    compress, original = getattr(cto, function), getattr(cto, config)(**options)
    result = milrun.compare(model, compress(model, cto.OptimizationConfig(original)), X)
    sparing = result.data["candidates"][0]["sparing"]
    assert sorted(layer["weight"] for layer in sparing["layers"]) == COSTLY
    assert pasted(result)["config"].global_config == original
    assert f"cto.{function}(model, config)" in str(result)

    spared = compress(model, pasted(result)["config"])
    assert dense_weights(spared) == COSTLY
    (after,) = milrun.compare(model, spared, X).candidates
    assert after.snr_db > result.candidates[0].snr_db + 15
    assert after.snr_db == pytest.approx(sparing["snr_db_after"], abs=1.5)
    added = sum(layer["extra_bytes"] for layer in sparing["layers"])
    assert after.size_bytes - result.candidates[0].size_bytes == pytest.approx(added, abs=1500)


def test_a_second_round_keeps_what_the_first_chose(cto, model):
    usual, finer = (cto.OpPalettizerConfig("uniform", bits) for bits in (2, 8))
    first = cto.OptimizationConfig(usual, op_name_configs={COSTLY[0]: None, "op_0_weight_to_fp16": finer})
    config = pasted(milrun.compare(model, cto.palettize_weights(model, first), X))["config"]
    assert config.global_config == usual
    assert config.op_name_configs == first.op_name_configs | {COSTLY[1]: None}


def test_joint_compression_has_a_config_for_each_step(cto, model):
    def compress(pruning, palette):
        return cto.palettize_weights(cto.prune_weights(model, pruning), palette, joint_compression=True)

    steps = cto.OpMagnitudePrunerConfig(target_sparsity=0.5), cto.OpPalettizerConfig("uniform", 4)
    configs = pasted(milrun.compare(model, compress(*map(cto.OptimizationConfig, steps)), X))
    assert (configs["config"].global_config, configs["config2"].global_config) == steps
    assert dense_weights(compress(configs["config"], configs["config2"])) == COSTLY


def test_a_name_stays_a_string(ct, cto, model):
    name = 'w2": None}), exit(7) # \\ \n é'
    packed = cto.linear_quantize_weights(model, cto.OptimizationConfig(cto.OpLinearQuantizerConfig()))
    spec = model.get_spec()
    for names in names_of_consts(spec):
        names[0] = name if names[0] == COSTLY[0] else names[0]
    renamed = ct.models.MLModel(spec, weights_dir=model.weights_dir, skip_model_load=True)
    assert set(pasted(milrun.compare(renamed, packed, X))["config"].op_name_configs) == {name, COSTLY[1]}


def test_a_layer_that_holds_most_of_the_weights_is_not_spared(cto, mb, convert):
    def function(x):
        wide = mb.linear(x=x, weight=mb.const(val=WEIGHTS.reshape(-1, 64), name="wide"))
        return mb.linear(x=wide, weight=mb.const(val=WEIGHTS.reshape(64, -1)[:3], name="narrow"))

    model = convert(function, mb.TensorSpec((1, 64)))
    packed = cto.linear_quantize_weights(model, cto.OptimizationConfig(cto.OpLinearQuantizerConfig()))
    result = milrun.compare(model, packed, X)
    assert list(pasted(result)["config"].op_name_configs) == ["narrow_to_fp16"]
    assert "too large to be worth sparing: wide_to_fp16" in str(result)


def test_a_weight_from_which_nothing_was_pruned_does_not_set_the_sparsity(cto, model):
    half, nothing = (cto.OpMagnitudePrunerConfig(target_sparsity=each) for each in (0.5, 0.0))
    first = cto.OptimizationConfig(nothing, op_name_configs=dict.fromkeys(COSTLY, half))
    assert pasted(milrun.compare(model, cto.prune_weights(model, first), X))["config"].global_config == half


def test_a_compiled_reference_gives_the_same_names(cto, model, tmp_path):
    packed = cto.linear_quantize_weights(model, cto.OptimizationConfig(cto.OpLinearQuantizerConfig()))
    compiled = tmp_path / "m.mlmodelc"
    milrun.convert(model, compiled)
    assert list(pasted(milrun.compare(compiled, packed, X))["config"].op_name_configs) == COSTLY


def test_a_large_model_is_searched_by_groups_of_layers(tmp_path):
    """The layer that matters to the output loses least by itself."""
    layers, costly = 800, 437

    def program(name, change):
        lines = ["tensor<fp32, [1, 2]> sum_0 = const()[val = tensor<fp32, [1, 2]>([[0.0, 0.0]])];"]
        for i in range(layers):
            own, gain = (1 + change / 10, 1.0) if i == costly else (1 + change, 0.000001)
            # The large tensors make the model count as large. They take little time, since a trial merges them.
            lines += [
                f"tensor<fp32, [80000, 2]> large_{i} = relu(x = x);",
                f"tensor<fp32, [1, 2]> mean_{i} = reduce_mean(x = large_{i}, axes = axes, keep_dims = keep);",
                f"tensor<fp32, [2, 2]> w_{i} = const()[val = tensor<fp32, [2, 2]>([[{own}, 0.0], [0.0, {own}]])];",
                f"tensor<fp32, [1, 2]> layer_{i} = linear(x = mean_{i}, weight = w_{i});",
                f"tensor<fp32, [1, 2]> part_{i} = mul(x = layer_{i}, y = fp32({gain:f}));",
                f"tensor<fp32, [1, 2]> sum_{i + 1} = add(x = sum_{i}, y = part_{i});",
            ]
        (tmp_path / name).mkdir()
        body = f"""
        func main<ios18>(tensor<fp32, [80000, 2]> x) {{
            tensor<int32, [1]> axes = const()[val = tensor<int32, [1]>([0])];
            bool keep = const()[val = bool(true)];
            {" ".join(lines)}
        }} -> (sum_{layers});
        """
        return write_program(tmp_path / name, body)

    result = milrun.compare(program("a", 0.0), program("b", 0.5), {"x": np.ones((80000, 2), "f")})
    sparing = result.data["candidates"][0]["sparing"]
    assert (sparing["changed_layers"], sparing["tried_layers"]) == (layers, 80)
    assert [layer["name"] for layer in sparing["layers"]] == [f"layer_{costly}"]
    assert sparing["layers"][0]["share"] > 0.99


def test_the_layers_can_be_skipped(cto, model):
    packed = cto.linear_quantize_weights(model, cto.OptimizationConfig(cto.OpLinearQuantizerConfig()))
    (row,) = milrun.compare(model, packed, X, layer_samples=0).data["candidates"]
    assert (row["sparing"], row["tensors"]) == (None, [])
    assert row["snr_db"] == milrun.compare(model, packed, X).candidates[0].snr_db
