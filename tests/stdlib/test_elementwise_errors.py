import pytest

import tdsl

PARAMETERS = "u: u8[N], s: s16[N], w: u64[N], h: f16[N], x: f32[N], d: f64[N], t: bool[N], q: qasymm8(0.5, 3)[N]"


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ("add(u, s)", "not u8 and s16"),
        ("add(h, x, dtype=f32)", "not f16 and f32"),
        ("add(u, 300)", "300"),
        ("add(t, t)", "integer, float and quantized types, not bool"),
        ("add(q, x)", "quantize or dequantize"),
        ("add(u, 'wrap')", "tensors and numbers"),
        ("sub(q, q, policy='wrap')", "always saturates"),
        ("sub(u, u, policy='clamp')", "'saturate' or 'wrap'"),
        ("mul(u, u, scale=0.3)", "1/255 or 1/2^n"),
        ("mul(u, u, scale=2)", "1/255 or 1/2^n"),
        ("mul(u, u, scale=0)", "1/255 or 1/2^n"),
        ("mul(u, u, rounding='up')", "'to_zero', 'to_nearest_up' or 'to_nearest_even'"),
        ("squared_diff(w, s, dtype=f32)", "needs an integer dtype"),
        ("exp(u)", "f16, f32 and quantized types, not u8"),
        ("sin(d)", "f16, f32 and quantized types, not f64"),
        ("pow(s, s)", "cast it to f32"),
        ("s ** -1", "cast it to f32"),
        ("activation(x, 'softplus')", "soft_relu"),
        ("activation(s, 'relu')", "f16, f32 and quantized types, not s16"),
        ("fma(u, u, u)", "f16, f32 or f64"),
        ("bitcast(x, u8)", "f32 has 32 bits and u8 has 8"),
        ("quantize(u, qsymm8(1))", "float or quantized tensor"),
        ("quantize(x, s8)", "with no scale"),
        ("quantize(x, qsymm8(1), scale=2)", "its own scale and offset"),
        ("quantize(x, s8, scale=x, offset=x)", "offset must be an integer"),
        ("dequantize(u)", "with no scale"),
        ("bitwise_and(x, x)", "integer types and bool, not f32"),
        ("logical_not(q)", "dequantize it first"),
        ("widening_mul(w, w)", "8, 16 or 32 bits"),
        ("halving_add(x, x)", "integer types, not f32"),
        ("rounding_doubling_mul_high(u, u)", "s8, s16 or s32, not u8"),
    ],
)
def test_the_error_is_on_the_users_line_and_says_what_is_accepted(call, words):
    with pytest.raises(tdsl.Error) as caught:
        tdsl.compile(f"def f({PARAMETERS}):\n    return {call}\n", target="interp")
    assert words in str(caught.value)
    assert ":2:" in str(caught.value) and f"return {call}" in str(caught.value)
