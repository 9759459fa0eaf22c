// Circular functions and their inverses.

// Both return r and set n such that a 2/pi = n + r (mod 4), with |r| <= 0.52, for any a >= 0.
//
// This is Payne and Hanek's reduction, done for every angle: a separate path for huge ones would
// be a branch. A large angle is a multiple of a large power of two, so the leading bits of 2/pi
// add only whole turns and are left out. The terms of the product are summed largest first, and
// wherever they can cancel they do so exactly.
TS_HELPER ts_f32 ts_quarter_turns_f32(ts_f32 a, ts_f32 *shifted) {
    ts_f64 x = a, first = ts_two_over_pi_f32(x, 0), low = x * ts_two_over_pi_f32(x, 1);
    ts_f64 head = x * first - ((x * first + 0x1.8p54) - 0x1.8p54);
    ts_f64 error = ts_product_error_f64(x, first), n = ts_rint_f64(head + (error + low));
    *shifted = (ts_f32)n + 0x1.8p23f;
    return (ts_f32)(((head - n) + error) + low);
}

TS_HELPER ts_f64 ts_quarter_turns_f64(ts_f64 a, ts_f64 *shifted) {
    ts_u64 row = (ts_bits_f64(a > 0x1p52 ? a : 0x1p52) - ts_bits_f64(0x1p52)) >> 52 >> 5;
    ts_f64 x = ts_from_bits_f64(ts_bits_f64(a) - (row << 5 << 52));
    ts_f64 first = ts_two_over_pi_f64(row, 0), second = ts_two_over_pi_f64(row, 1);
    ts_f64 third = ts_two_over_pi_f64(row, 2), fourth = ts_two_over_pi_f64(row, 3);
    ts_f64 head = x * first - 4 * ts_rint_f64(x * first / 4);
    ts_f64 first_error = ts_product_error_f64(x, first), middle = first_error + x * second;
    ts_f64 second_error = ts_product_error_f64(x, second), low = second_error + x * third;
    ts_f64 middle_error = ts_sum_error_f64(first_error, x * second);
    ts_f64 tail = ts_fma_f64(x, fourth, ts_product_error_f64(x, third));
    tail += ts_sum_error_f64(second_error, x * third) + ts_sum_error_f64(middle_error, low);
    *shifted = (head + middle) + 0x1.8p52;
    ts_f64 r = (((head - (*shifted - 0x1.8p52)) + middle) + (middle_error + low)) + tail;
    return a < ts_infinity_f64() ? r : ts_nan_f64();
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
TS_HELPER ts_T ts_sin_T(ts_T x) {
    ts_T shifted, a = ts_fabs_T(x), r = ts_quarter_turns_T(a, &shifted);
    ts_T result = ts_quadrant_sin_T(r, ts_bits_T(shifted));
    return ts_times_sign_T(a < TS_EITHER_T(0x1p-12, 0x1p-27) ? a : result, x);
}

// for T in real
TS_HELPER ts_T ts_cos_T(ts_T x) {
    ts_T shifted, r = ts_quarter_turns_T(ts_fabs_T(x), &shifted);
    return ts_quadrant_sin_T(r, ts_bits_T(shifted) + 1);
}

// for T in real
TS_HELPER ts_T ts_tan_T(ts_T x) {
    ts_T shifted, a = ts_fabs_T(x), r = ts_quarter_turns_T(a, &shifted);
    ts_T sine = ts_quarter_sin_T(r), cosine = ts_quarter_cos_T(r);
    ts_U odd = ts_bits_T(shifted) & 1;
    ts_T result = (odd ? -cosine : sine) / (odd ? sine : cosine);
    return ts_times_sign_T(a < TS_EITHER_T(0x1p-12, 0x1p-27) ? a : result, x);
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
