import pytest

pytestmark = pytest.mark.triton
LAUNCHES = {"scan": 6, "fps": 3, "knn": 2, "radius": 1}


@pytest.mark.parametrize("capability", [80, 90])
@pytest.mark.parametrize("work", LAUNCHES)
def test_kernels_compile_at_the_papers_sizes(on_compiler, work, capability):
    from gpu.builds import build

    kernels = on_compiler(build, work, capability)
    assert len(kernels) == LAUNCHES[work]
    for name, registers, spilled, shared, ptx in kernels:
        print(f"{name}: {registers} registers, {spilled} B spilled, {shared} B shared")
        assert f".target sm_{capability}" in ptx
        assert spilled <= 256  # Bytes. Triton 3.9 spills none, but 3.5 spills a few.
        assert shared <= 48 * 1024
        assert "atom." not in ptx
        # An instruction with an explicit rounding mode is never fused by the assembler.
        assert work == "scan" or not any(op in ptx for op in ("fma.", "mul.f32", "add.f32"))
