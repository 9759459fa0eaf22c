// Complex arithmetic and ordering.

// for T in complex
TS_HELPER ts_T ts_make_T(ts_R re, ts_R im) {
    ts_T z = {re, im};
    return z;
}

// Selecting each part, rather than the struct, lets a loop vectorise.
// for T in complex
TS_HELPER ts_T ts_where_T(ts_bool condition, ts_T a, ts_T b) {
    return ts_make_T(condition ? a.re : b.re, condition ? a.im : b.im);
}

// for T in complex
TS_HELPER ts_T ts_add_T(ts_T a, ts_T b) { return ts_make_T(a.re + b.re, a.im + b.im); }

// for T in complex
TS_HELPER ts_T ts_subtract_T(ts_T a, ts_T b) { return ts_make_T(a.re - b.re, a.im - b.im); }

// for T in complex
TS_HELPER ts_T ts_negative_T(ts_T z) { return ts_make_T(-z.re, -z.im); }

// for T in complex
TS_HELPER ts_T ts_conjugate_T(ts_T z) { return ts_make_T(z.re, -z.im); }

// for T in complex
TS_HELPER ts_T ts_multiply_T(ts_T a, ts_T b) {
    return ts_make_T(a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re);
}

// Smith's method: dividing through by the larger part of `b` avoids squaring it.
// for T in complex
TS_HELPER ts_T ts_divide_T(ts_T a, ts_T b) {
    ts_bool wide = ts_fabs_R(b.re) >= ts_fabs_R(b.im);
    ts_R large = wide ? b.re : b.im, small = wide ? b.im : b.re;
    ts_R ratio = small / large, scale = 1 / (large + small * ratio);
    ts_R re = wide ? a.re + a.im * ratio : a.re * ratio + a.im;
    ts_R im = wide ? a.im - a.re * ratio : a.im * ratio - a.re;
    ts_T by_zero = ts_make_T(a.re * ts_infinity_R(), a.im * ts_infinity_R());
    return ts_where_T(ts_nonzero_T(b), ts_make_T(re * scale, im * scale), by_zero);
}

// for T in complex
TS_HELPER ts_T ts_reciprocal_T(ts_T z) {
    ts_bool wide = ts_fabs_R(z.re) >= ts_fabs_R(z.im);
    ts_R large = wide ? z.re : z.im, small = wide ? z.im : z.re;
    ts_R ratio = small / large, divisor = large + small * ratio;
    return ts_make_T((wide ? 1 : ratio) / divisor, (wide ? -ratio : -1) / divisor);
}

// for T in complex
TS_HELPER ts_T ts_reciprocal_or_infinity_T(ts_T z) {
    ts_T inverse = ts_reciprocal_T(z);
    return ts_where_T(ts_nonzero_T(z), inverse, ts_make_T(ts_infinity_R(), inverse.im));
}

// for T in complex
TS_HELPER ts_R ts_absolute_T(ts_T z) { return ts_hypot_R(z.re, z.im); }

// for T in complex
TS_HELPER ts_T ts_rint_T(ts_T z) { return ts_make_T(ts_rint_R(z.re), ts_rint_R(z.im)); }

// for T in complex
TS_HELPER ts_T ts_sign_T(ts_T z) {
    ts_R length = ts_absolute_T(z);
    if (length == 0) return ts_make_T(0, 0);
    if (!ts_isinf_R(length)) return ts_make_T(z.re / length, z.im / length);
    if (!ts_isinf_R(z.re)) return ts_make_T(0, z.im > 0 ? 1 : -1);
    return ts_isinf_R(z.im) ? ts_make_T(ts_nan_R(), ts_nan_R()) : ts_make_T(z.re > 0 ? 1 : -1, 0);
}

// for T in complex
TS_HELPER ts_bool ts_nonzero_T(ts_T z) { return (z.re != 0) | (z.im != 0); }

// for T in complex
TS_HELPER ts_bool ts_isnan_T(ts_T z) { return (z.re != z.re) | (z.im != z.im); }

// for T in complex
TS_HELPER ts_bool ts_isinf_T(ts_T z) { return ts_isinf_R(z.re) | ts_isinf_R(z.im); }

// for T in complex
TS_HELPER ts_bool ts_isfinite_T(ts_T z) { return ts_isfinite_R(z.re) & ts_isfinite_R(z.im); }

// for T in complex
TS_HELPER ts_bool ts_equal_T(ts_T a, ts_T b) { return (a.re == b.re) & (a.im == b.im); }

// for T in complex
TS_HELPER ts_bool ts_not_equal_T(ts_T a, ts_T b) { return (a.re != b.re) | (a.im != b.im); }

// The order is by real part, then by imaginary part. A NaN in either part makes it false.
// for T in complex
TS_HELPER ts_bool ts_less_T(ts_T a, ts_T b) {
    return ((a.re < b.re) & (a.im == a.im) & (b.im == b.im)) | ((a.re == b.re) & (a.im < b.im));
}

// for T in complex
TS_HELPER ts_bool ts_less_equal_T(ts_T a, ts_T b) { return ts_less_T(a, b) | ts_equal_T(a, b); }

// for T in complex
TS_HELPER ts_bool ts_greater_T(ts_T a, ts_T b) { return ts_less_T(b, a); }

// for T in complex
TS_HELPER ts_bool ts_greater_equal_T(ts_T a, ts_T b) { return ts_less_equal_T(b, a); }

// for T in complex
TS_HELPER ts_T ts_maximum_T(ts_T a, ts_T b) {
    return ts_where_T(ts_isnan_T(a) | ts_less_equal_T(b, a), a, b);
}

// for T in complex
TS_HELPER ts_T ts_minimum_T(ts_T a, ts_T b) {
    return ts_where_T(ts_isnan_T(a) | ts_less_equal_T(a, b), a, b);
}

// for T in complex
TS_HELPER ts_T ts_fmax_T(ts_T a, ts_T b) {
    return ts_where_T(ts_isnan_T(b) | ts_less_equal_T(b, a), a, b);
}

// for T in complex
TS_HELPER ts_T ts_fmin_T(ts_T a, ts_T b) {
    return ts_where_T(ts_isnan_T(b) | ts_less_equal_T(a, b), a, b);
}
