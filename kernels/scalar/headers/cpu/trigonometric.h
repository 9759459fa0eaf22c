// Circular functions and their inverses.

// Sines of other angles are left to the C library. That takes a branch, so the renderer tests a
// block of angles first, and calls the `moderate` functions directly if none is huge.
// for T in real
TS_HELPER ts_bool ts_is_huge_T(ts_T angle) {
    return ts_fabs_T(angle) > TS_EITHER_T(0x1p17, 0x1p40);
}

// for T in complex
TS_HELPER ts_bool ts_is_huge_T(ts_T exponent) { return ts_is_huge_R(exponent.im); }

// a b + c, where the sum is exact if it cancels.
// for T in real
TS_HELPER ts_T ts_cancelling_fma_T(ts_T a, ts_T b, ts_T c) {
#ifdef TS_HAS_FMA
    return ts_fma_T(a, b, c);
#else
    return (a * b + c) + ts_product_error_T(a, b);
#endif
}

// Returns r and sets n such that a 2/pi = n + r, with |r| <= 0.52. 2/pi is a sum of three parts.
// for T in real
TS_HELPER ts_T ts_quarter_turns_T(ts_T a, ts_T *shifted) {
    const ts_T first = TS_EITHER_T(0x1.45f306p-1, 0x1.45f306dc9c883p-1);
    *shifted = a * first + TS_EITHER_T(0x1.8p23, 0x1.8p52);
    ts_T r = ts_cancelling_fma_T(a, first, TS_EITHER_T(0x1.8p23, 0x1.8p52) - *shifted);
    r = ts_cancelling_fma_T(a, TS_EITHER_T(0x1.b9391p-26, -0x1.6b01ec5417056p-55), r);
    return ts_fma_T(a, TS_EITHER_T(0x1.529fc2p-52, -0x1.6447e493ad4cep-109), r);
}

// sin(r pi/2). The leading 1.5 r stays out of the polynomial and its rounding errors.
// for T in real
TS_HELPER ts_T ts_quarter_sin_T(ts_T r) {
    return ts_fma_T(r, (ts_T)0.5 + ts_sin_series_T(r * r), r);
}

// for T in real
TS_HELPER ts_T ts_quarter_cos_T(ts_T r) { return ts_fma_T(r * r, ts_cos_series_T(r * r), 1); }

// sin((n + r) pi/2)
// for T in real
TS_HELPER ts_T ts_quadrant_sin_T(ts_T r, ts_U n) {
    ts_T sine = ts_quarter_sin_T(r), cosine = ts_quarter_cos_T(r);
    return ts_times_sign_T((n & 1) ? cosine : sine, ts_from_bits_T(n << (8 * sizeof n - 2)));
}

// for T in real
TS_HELPER ts_T ts_sin_moderate_T(ts_T x) {
    ts_T shifted, a = ts_fabs_T(x), r = ts_quarter_turns_T(a, &shifted);
    ts_T result = ts_quadrant_sin_T(r, ts_bits_T(shifted));
    return ts_times_sign_T(a < TS_EITHER_T(0x1p-12, 0x1p-27) ? a : result, x);
}

// for T in real
TS_HELPER ts_T ts_cos_moderate_T(ts_T x) {
    ts_T shifted, r = ts_quarter_turns_T(ts_fabs_T(x), &shifted);
    return ts_quadrant_sin_T(r, ts_bits_T(shifted) + 1);
}

// for T in real
TS_HELPER ts_T ts_tan_moderate_T(ts_T x) {
    ts_T shifted, a = ts_fabs_T(x), r = ts_quarter_turns_T(a, &shifted);
    ts_T sine = ts_quarter_sin_T(r), cosine = ts_quarter_cos_T(r);
    ts_U odd = ts_bits_T(shifted) & 1;
    ts_T result = (odd ? -cosine : sine) / (odd ? sine : cosine);
    return ts_times_sign_T(a < TS_EITHER_T(0x1p-12, 0x1p-27) ? a : result, x);
}

// for T in real
// for F in sin cos tan
TS_LARGE_HELPER ts_T ts_F_T(ts_T x) {
    return ts_is_huge_T(x) ? TS_LIBM_T(F)(x) : ts_F_moderate_T(x);
}

// for T in complex
TS_HELPER ts_T ts_exp_moderate_T(ts_T z) {
    return ts_exp_of_parts_T(z, ts_cos_moderate_R(z.im), ts_sin_moderate_R(z.im));
}

// quarters pi/2 + angle
// for T in real
TS_HELPER ts_T ts_add_quarters_T(ts_T quarters, ts_T angle) {
    angle = ts_fma_T(quarters, TS_EITHER_T(-4.3711390001862426e-08, 6.123233995736766e-17), angle);
    return ts_fma_T(quarters, (ts_T)1.5707963267948966, angle);
}

// for T in real
TS_HELPER ts_T ts_small_atan_T(ts_T t) { return ts_fma_T(t * t * ts_atan_series_T(t * t), t, t); }

// for T in real
TS_HELPER ts_T ts_atan_T(ts_T x) {
    ts_T a = ts_fabs_T(x), angle = ts_small_atan_T(a > 1 ? 1 / a : a);
    return ts_copysign_T(a > 1 ? ts_add_quarters_T(1, -angle) : angle, x);
}

// Two zeros lie on the axis, and two infinities on the diagonal.
// for T in real
TS_HELPER ts_T ts_atan2_T(ts_T y, ts_T x) {
    ts_T across = ts_fabs_T(x), up = ts_fabs_T(y), side = ts_copysign_T(1, x);
    ts_T slope = (up > across ? across : up) / (up > across ? up : across);
    ts_T angle = ts_small_atan_T(up == across ? (up == 0 ? 0 : 1) : slope) * side;
    angle = ts_add_quarters_T(up > across ? 1 : 1 - side, up > across ? -angle : angle);
    return ts_copysign_T(angle, y);
}

// asin(|x|) up to 0.5, and beyond that acos(|x|) / 2, which is asin(sqrt((1 - |x|) / 2)).
// for T in real
TS_HELPER ts_T ts_folded_asin_T(ts_T x) {
    ts_T a = ts_fabs_T(x), folded = (1 - a) / 2, root = ts_sqrt_T(folded);
    ts_T square = a > (ts_T)0.5 ? folded : a * a, t = a > (ts_T)0.5 ? root : a;
    return ts_fma_T(square * ts_asin_series_T(square), t, t);
}

// for T in real
TS_HELPER ts_T ts_asin_T(ts_T x) {
    ts_T angle = ts_folded_asin_T(x);
    return ts_copysign_T(ts_fabs_T(x) > (ts_T)0.5 ? ts_add_quarters_T(1, -2 * angle) : angle, x);
}

// for T in real
TS_HELPER ts_T ts_acos_T(ts_T x) {
    ts_T angle = ts_times_sign_T(ts_folded_asin_T(x), x);
    ts_T far = ts_add_quarters_T(1 - ts_copysign_T(1, x), 2 * angle);
    return ts_fabs_T(x) > (ts_T)0.5 ? far : ts_add_quarters_T(1, -angle);
}
