"""Compiles the Vulkan kernels to the SPIR-V that the repository keeps, so that a build needs no shader compiler."""

import argparse
import hashlib
import re
import subprocess
import tempfile
from pathlib import Path

SOURCES = Path(__file__).resolve().parents[1] / "src"
SHADERS = SOURCES / "backends/vulkan/shaders"
SPIRV = SOURCES / "backends/vulkan/spirv"
PARAMS = SOURCES / "backends/gpu/params.h"
DIGEST = SPIRV / "sources.sha256"

# The enums that the kernels share with the C++ code, by their header.
ENUMS = {
    "backends/gpu/kernels.h": ["Setting", "Storage", "Reading", "MaskKind", "GatherKind"],
    "kernels/elementwise.h": ["Opcode"],
    "kernels/epilogue.h": ["StageKind"],
    "kernels/pool.h": ["Pooling"],
    "kernels/reduce.h": ["Reduction"],
}


def without_comments(code: str) -> str:
    return re.sub(r"//.*", "", code)


def enums_as_glsl() -> str:
    lines = []
    for header, names in ENUMS.items():
        code = without_comments((SOURCES / header).read_text())
        for name in names:
            (body,) = re.findall(rf"enum class {name} : [\w:]+ \{{([\w\s,]*)\}}", code)
            lines += [f"#define {name}_{value} {i}\n" for i, value in enumerate(re.findall(r"\bk(\w+)", body))]
    return "".join(lines)


def digest() -> str:
    """Of the code that the SPIR-V is made from, whatever its comments and layout, and of the SPIR-V itself."""
    code = enums_as_glsl() + "".join(file.read_text() for file in [PARAMS, *sorted(SHADERS.iterdir())])
    compiled = b"".join(file.read_bytes() for file in sorted(SPIRV.glob("*.spv")))
    return hashlib.sha256(" ".join(without_comments(code).split()).encode() + compiled).hexdigest() + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("glslc", help="the compiler, which must know GL_KHR_cooperative_matrix")
    glslc = parser.parse_args().glslc
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "enums.glsl").write_text(enums_as_glsl())
        for shader in sorted(SHADERS.glob("*.comp")):
            # A driver optimises a kernel once its settings are known. Inlining before that only makes the file larger.
            target = SPIRV / f"{shader.stem}.spv"
            options = ["--target-env=vulkan1.2", "-O0", "-Werror", f"-I{folder}", f"-I{SOURCES}"]
            subprocess.run([glslc, *options, shader, "-o", target], check=True)
    DIGEST.write_text(digest())


if __name__ == "__main__":
    main()
