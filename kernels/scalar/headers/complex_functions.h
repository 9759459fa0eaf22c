// Complex roots, powers and transcendental functions, with C99's branch cuts and special values.

// complex64 goes through complex128, whose range and digits spare it any care of its own.
// for F in sqrt exp2 log log2 log10 sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh
TS_HELPER ts_c64 ts_F_c64(ts_c64 z) {
    ts_c128 wide = ts_F_c128(ts_make_c128(z.re, z.im));
    return ts_make_c64((ts_f32)wide.re, (ts_f32)wide.im);
}

// for T in complex
TS_HELPER ts_T ts_times_i_T(ts_T z) { return ts_make_T(-z.im, z.re); }

// for T in complex
TS_HELPER ts_T ts_over_i_T(ts_T z) { return ts_make_T(z.im, -z.re); }

// Where exp(re) overflows, its product with a small sine or cosine may not: it is applied in
// three factors. There are no branches, so that a loop over exp(1j * x) vectorises.
// for T in complex
TS_HELPER ts_T ts_exp_of_parts_T(ts_T z, ts_R cosine, ts_R sine) {
    const ts_R limit = TS_EITHER_R(88, 709);
    const ts_R largest = TS_EITHER_R(1.6516362549940018e38, 8.218407461554972e307);
    ts_R second = z.re > limit ? largest : 1, third = z.re > 2 * limit ? largest : 1;
    ts_R first = ts_exp_R(z.re - (z.re > 2 * limit ? 2 * limit : z.re > limit ? limit : 0));
    ts_R re = cosine * second * first * third, im = sine * second * first * third;
    // An infinite real part settles the length even if the angle is unknown.
    ts_R length = ts_isinf_R(z.re) ? first : re;
    im = z.re == -ts_infinity_R() ? (im == im ? im : 0) : im;
    return ts_make_T(re == re ? re : length, z.im == 0 ? z.im : im);
}

// for T in complex
TS_HELPER ts_T ts_exp_T(ts_T z) { return ts_exp_of_parts_T(z, ts_cos_R(z.im), ts_sin_R(z.im)); }

TS_LARGE_HELPER ts_c128 ts_exp2_c128(ts_c128 z) {
    return ts_exp_c128(ts_make_c128(z.re * 0.6931471805599453, z.im * 0.6931471805599453));
}

// NumPy's formula: cos(y) - 1 is written as -2 sin(y/2)^2.
// for T in complex
TS_LARGE_HELPER ts_T ts_expm1_T(ts_T z) {
    ts_R half = ts_sin_R(z.im / 2);
    ts_R re = ts_expm1_R(z.re) * ts_cos_R(z.im) - 2 * half * half;
    return ts_make_T(re, ts_exp_R(z.re) * ts_sin_R(z.im));
}

// Near the unit circle the real part is log1p(|z|^2 - 1) / 2; far out, |z| is scaled into range.
TS_LARGE_HELPER ts_c128 ts_log_c128(ts_c128 z) {
    ts_f64 a = ts_fabs_f64(z.re), b = ts_fabs_f64(z.im), angle = ts_atan2_f64(z.im, z.re);
    ts_f64 large = a > b ? a : b, small = a > b ? b : a;
    if (large > 0.5 && large < 2) {
        return ts_make_c128(ts_log1p_f64((large - 1) * (large + 1) + small * small) / 2, angle);
    }
    ts_f64 scale = large > 0x1p1000 ? 0x1p-64 : large < 0x1p-1000 ? 0x1p64 : 1;
    ts_f64 offset = scale == 1 ? 0 : ts_copysign_f64(64 * 0.6931471805599453, 1 - scale);
    return ts_make_c128(ts_log_f64(ts_hypot_f64(a * scale, b * scale)) + offset, angle);
}

TS_HELPER ts_c128 ts_log2_c128(ts_c128 z) {
    ts_c128 natural = ts_log_c128(z);
    return ts_make_c128(natural.re * 1.4426950408889634, natural.im * 1.4426950408889634);
}

TS_HELPER ts_c128 ts_log10_c128(ts_c128 z) {
    ts_c128 natural = ts_log_c128(z);
    return ts_make_c128(natural.re * 0.4342944819032518, natural.im * 0.4342944819032518);
}

// NumPy too rounds 1 + z first.
// for T in complex
TS_LARGE_HELPER ts_T ts_log1p_T(ts_T z) {
    return ts_make_T(ts_log_R(ts_hypot_R(z.re + 1, z.im)), ts_atan2_R(z.im, z.re + 1));
}

// The larger part of the root comes from a sum that cannot cancel, and the other from it.
TS_LARGE_HELPER ts_c128 ts_sqrt_c128(ts_c128 z) {
    if (ts_isinf_f64(z.im)) return ts_make_c128(ts_infinity_f64(), z.im);
    if (!ts_nonzero_c128(z)) return ts_make_c128(0, z.im);
    ts_f64 size = ts_fabs_f64(z.re) + ts_fabs_f64(z.im);
    ts_f64 scale = size > 0x1p1000 ? 0x1p-32 : size < 0x1p-1000 ? 0x1p32 : 1;
    ts_f64 a = ts_fabs_f64(z.re) * scale * scale, b = z.im * scale * scale;
    ts_f64 large = ts_sqrt_f64((a + ts_hypot_f64(a, b)) / 2) / scale, small = z.im / (2 * large);
    if (z.re >= 0) return ts_make_c128(large, small);
    return ts_make_c128(ts_fabs_f64(small), ts_copysign_f64(large, z.im));
}

// Like NumPy, multiplies out an integer power below 100, so that 1j ** 2 is exactly -1.
// for T in complex
TS_LARGE_HELPER ts_T ts_pow_T(ts_T base, ts_T exponent) {
    const ts_T one = ts_make_T(1, 0);
    if (!ts_nonzero_T(exponent)) return one;
    if (!ts_nonzero_T(base)) {
        return exponent.re > 0 ? ts_make_T(0, 0) : ts_make_T(ts_nan_R(), ts_nan_R());
    }
    ts_R size = ts_fabs_R(exponent.re);
    if (exponent.im != 0 || size != ts_trunc_R(size) || size >= 100) {
        ts_c128 logarithm = ts_log_c128(ts_make_c128(base.re, base.im));
        ts_c128 factor = ts_make_c128(exponent.re, exponent.im);
        ts_c128 result = ts_exp_c128(ts_unbounded_product_c128(factor, logarithm));
        return ts_make_T((ts_R)result.re, (ts_R)result.im);
    }
    if (exponent.re == 1) return base;
    if (exponent.re == 2) return ts_multiply_T(base, base);
    if (exponent.re == 3) return ts_multiply_T(base, ts_multiply_T(base, base));
    ts_T result = one;
    for (int rest = (int)size; rest != 0; rest >>= 1) {
        if (rest & 1) result = ts_multiply_T(result, base);
        base = ts_multiply_T(base, base);
    }
    return exponent.re < 0 ? ts_divide_T(one, result) : result;
}

// The direction of an infinite number, or a finite one with zeros for its NaNs.
TS_HELPER ts_c128 ts_direction_c128(ts_c128 z) {
    if (!ts_isinf_c128(z)) return ts_make_c128(z.re == z.re ? z.re : 0, z.im == z.im ? z.im : 0);
    ts_f64 re = ts_copysign_f64(ts_isinf_f64(z.re), z.re);
    return ts_make_c128(re, ts_copysign_f64(ts_isinf_f64(z.im), z.im));
}

// C99's product, in which an infinite factor never leaves both parts NaN.
TS_HELPER ts_c128 ts_unbounded_product_c128(ts_c128 a, ts_c128 b) {
    ts_c128 z = ts_multiply_c128(a, b);
    if (z.re == z.re || z.im == z.im || !(ts_isinf_c128(a) || ts_isinf_c128(b))) return z;
    z = ts_multiply_c128(ts_direction_c128(a), ts_direction_c128(b));
    return ts_make_c128(z.re * ts_infinity_f64(), z.im * ts_infinity_f64());
}

// (cosh(x) cos(y), sinh(x) sin(y)), or with `odd`, (sinh(x) cos(y), cosh(x) sin(y)).
TS_LARGE_HELPER ts_c128 ts_hyperbolic_c128(ts_c128 z, ts_bool odd) {
    ts_f64 sign = ts_copysign_f64(1, z.re);
    if (ts_fabs_f64(z.re) > 700) {  // both are exp(|x|) / 2; taking 1 from |x| is exact
        ts_c128 grown = ts_exp_c128(ts_make_c128(ts_fabs_f64(z.re) - 1, z.im));
        ts_f64 re = grown.re * 1.3591409142295225, im = grown.im * 1.3591409142295225;
        if (odd) return ts_make_c128(ts_isfinite_f64(z.im) ? re * sign : re, im);
        return ts_make_c128(re, im * sign);
    }
    ts_f64 sinh_x = ts_sinh_f64(z.re), cosh_x = ts_cosh_f64(z.re);
    ts_f64 re = (odd ? sinh_x : cosh_x) * ts_cos_f64(z.im);
    ts_f64 im = (odd ? cosh_x : sinh_x) * ts_sin_f64(z.im);
    // An exact zero factor gives zero even when the other is NaN.
    if (re != re && odd && z.re == 0) re = 0;
    if (im != im && (z.im == 0 || (!odd && z.re == 0))) im = z.im == 0 ? z.im : 0;
    return ts_make_c128(re, im);
}

TS_HELPER ts_c128 ts_sinh_c128(ts_c128 z) { return ts_hyperbolic_c128(z, 1); }

TS_HELPER ts_c128 ts_cosh_c128(ts_c128 z) { return ts_hyperbolic_c128(z, 0); }

// (sinh(x) cosh(x) + i sin(y) cos(y)) / (sinh(x)^2 + cos(y)^2), in which nothing cancels.
TS_LARGE_HELPER ts_c128 ts_tanh_c128(ts_c128 z) {
    if (!ts_isfinite_f64(z.im) && ts_isinf_f64(z.re)) return ts_make_c128(ts_sign_f64(z.re), 0);
    if (!ts_isfinite_f64(z.im)) return ts_make_c128(z.re == 0 ? z.re : ts_nan_f64(), ts_nan_f64());
    ts_f64 cos_y = ts_cos_f64(z.im), product = ts_sin_f64(z.im) * cos_y;
    if (ts_fabs_f64(z.re) > 50) {
        return ts_make_c128(ts_sign_f64(z.re), 4 * product * ts_exp_f64(-2 * ts_fabs_f64(z.re)));
    }
    ts_f64 sinh_x = ts_sinh_f64(z.re), divisor = sinh_x * sinh_x + cos_y * cos_y;
    return ts_make_c128(sinh_x * ts_cosh_f64(z.re) / divisor, z.im == 0 ? z.im : product / divisor);
}

TS_HELPER ts_c128 ts_sin_c128(ts_c128 z) {
    return ts_over_i_c128(ts_sinh_c128(ts_times_i_c128(z)));
}

TS_HELPER ts_c128 ts_tan_c128(ts_c128 z) {
    return ts_over_i_c128(ts_tanh_c128(ts_times_i_c128(z)));
}

TS_HELPER ts_c128 ts_cos_c128(ts_c128 z) { return ts_cosh_c128(ts_times_i_c128(z)); }

// What asin and acos share: the sine and cosine of asin(z)'s real part, up to a common factor,
// and its imaginary part. Kahan's products of sqrt(1 - z) and sqrt(1 + z) never cancel.
TS_LARGE_HELPER ts_f64 ts_asin_parts_c128(ts_c128 z, ts_f64 *sine, ts_f64 *cosine) {
    *sine = z.re;
    if (ts_fabs_f64(z.re) > 0x1p60 || ts_fabs_f64(z.im) > 0x1p60) {
        *cosine = ts_fabs_f64(z.im);
        return ts_copysign_f64(ts_log_c128(z).re + 0.6931471805599453, z.im);
    }
    ts_c128 below = ts_sqrt_c128(ts_make_c128(1 - z.re, -z.im));
    ts_c128 above = ts_sqrt_c128(ts_make_c128(1 + z.re, z.im));
    *cosine = z.re == 0 ? 1 : below.re * above.re - below.im * above.im;
    return ts_asinh_f64(below.re * above.im - below.im * above.re);
}

TS_LARGE_HELPER ts_c128 ts_asin_c128(ts_c128 z) {
    ts_f64 sine, cosine, im = ts_asin_parts_c128(z, &sine, &cosine);
    return ts_make_c128(sine == 0 ? sine : ts_atan2_f64(sine, cosine), im);
}

TS_LARGE_HELPER ts_c128 ts_acos_c128(ts_c128 z) {
    ts_f64 sine, cosine, im = ts_asin_parts_c128(z, &sine, &cosine);
    return ts_make_c128(sine == 0 ? 1.5707963267948966 : ts_atan2_f64(cosine, sine), -im);
}

TS_HELPER ts_c128 ts_asinh_c128(ts_c128 z) {
    return ts_times_i_c128(ts_asin_c128(ts_over_i_c128(z)));
}

TS_HELPER ts_c128 ts_acosh_c128(ts_c128 z) {
    ts_c128 angle = ts_acos_c128(z);
    return ts_make_c128(ts_fabs_f64(angle.im), ts_copysign_f64(angle.re, z.im));
}

// (log(1 + z) - log(1 - z)) / 2, worked out for a real part that is not negative.
TS_LARGE_HELPER ts_c128 ts_atanh_c128(ts_c128 z) {
    ts_f64 x = ts_fabs_f64(z.re), y = ts_fabs_f64(z.im), re, im;
    if (x > 0x1p60 || y > 0x1p60) {  // the real part is that of 1 / z
        ts_f64 length = ts_hypot_f64(x / 2, y / 2);
        re = ts_isinf_f64(length) ? 0 : x / 4 / length / length;
        im = y != y || (x != x && !ts_isinf_f64(y)) ? ts_nan_f64() : 1.5707963267948966;
    } else if (x == 1 && y < 0x1p-60) {  // y^2 could underflow
        re = (0.6931471805599453 - ts_log_f64(y)) / 2;
        im = y == 0 ? 0 : 0.7853981633974483;
    } else {
        re = x == 0 ? 0 : ts_log1p_f64(4 * x / ((1 - x) * (1 - x) + y * y)) / 4;
        im = ts_atan2_f64(2 * y, (1 - x) * (1 + x) - y * y) / 2;
    }
    return ts_make_c128(ts_copysign_f64(re, z.re), ts_copysign_f64(im, z.im));
}

TS_HELPER ts_c128 ts_atan_c128(ts_c128 z) {
    return ts_over_i_c128(ts_atanh_c128(ts_times_i_c128(z)));
}
