// Integer arithmetic as NumPy does it. NVRTC has no -fwrapv, so whatever may wrap is unsigned.

// for T in signed unsigned
TS_HELPER ts_T ts_add_T(ts_T a, ts_T b) { return (ts_T)((ts_W)a + (ts_W)b); }

// for T in signed unsigned
TS_HELPER ts_T ts_subtract_T(ts_T a, ts_T b) { return (ts_T)((ts_W)a - (ts_W)b); }

// for T in signed unsigned
TS_HELPER ts_T ts_multiply_T(ts_T a, ts_T b) { return (ts_T)((ts_W)a * (ts_W)b); }

// for T in signed unsigned
TS_HELPER ts_T ts_negative_T(ts_T a) { return (ts_T)(0 - (ts_W)a); }

// for T in signed
TS_HELPER ts_T ts_absolute_T(ts_T a) { return a < 0 ? ts_negative_T(a) : a; }

// for T in unsigned
TS_HELPER ts_T ts_absolute_T(ts_T a) { return a; }

// for T in signed
TS_HELPER ts_T ts_sign_T(ts_T a) { return (ts_T)((a > 0) - (a < 0)); }

// for T in unsigned
TS_HELPER ts_T ts_sign_T(ts_T a) { return a != 0; }

// for T in signed unsigned
TS_HELPER ts_T ts_maximum_T(ts_T a, ts_T b) { return a > b ? a : b; }

// for T in signed unsigned
TS_HELPER ts_T ts_minimum_T(ts_T a, ts_T b) { return a < b ? a : b; }

// The processor traps on a zero divisor, and on the least integer divided by -1.
// for T in signed
TS_HELPER ts_T ts_fmod_T(ts_T a, ts_T b) { return b == 0 || b == -1 ? 0 : (ts_T)(a % b); }

// for T in signed
TS_HELPER ts_T ts_remainder_T(ts_T a, ts_T b) {
    ts_T rest = ts_fmod_T(a, b);
    return (ts_T)(rest + (((rest != 0) & ((rest ^ b) < 0)) ? b : 0));
}

// for T in signed
TS_HELPER ts_T ts_floor_divide_T(ts_T a, ts_T b) {
    if (b == 0 || b == -1) return ts_multiply_T(a, b);
    ts_T rest = (ts_T)(a % b);
    return (ts_T)(a / b - ((rest != 0) & ((rest ^ b) < 0)));
}

// for T in unsigned
// for F in fmod remainder
TS_HELPER ts_T ts_F_T(ts_T a, ts_T b) { return b == 0 ? 0 : (ts_T)(a % b); }

// for T in unsigned
TS_HELPER ts_T ts_floor_divide_T(ts_T a, ts_T b) { return b == 0 ? 0 : (ts_T)(a / b); }

// NumPy converts 1.0 / a, so zero gives whatever converting infinity does.
// for T in signed unsigned
TS_HELPER ts_T ts_reciprocal_T(ts_T a) { return ts_f64_to_T(1.0 / (ts_f64)a); }

// for T in signed unsigned
TS_HELPER ts_T ts_power_T(ts_T base, ts_T exponent) {
    ts_W result = 1, factor = (ts_W)base;
    for (ts_U rest = (ts_U)exponent; rest != 0; rest >>= 1) {
        if (rest & 1) result *= factor;
        factor *= factor;
    }
    return (ts_T)result;
}

// A negative count is a huge one.
// for T in signed unsigned
TS_HELPER ts_T ts_left_shift_T(ts_T a, ts_T count) {
    ts_W shifted = (ts_W)a << ((ts_W)count & (8 * sizeof a - 1));
    return (ts_U)count < 8 * sizeof a ? (ts_T)shifted : 0;
}

// for T in signed
TS_HELPER ts_T ts_right_shift_T(ts_T a, ts_T count) {
    return (ts_T)(a >> ts_minimum_U((ts_U)count, 8 * sizeof a - 1));
}

// for T in unsigned
TS_HELPER ts_T ts_right_shift_T(ts_T a, ts_T count) {
    ts_W shifted = (ts_W)a >> ((ts_W)count & (8 * sizeof a - 1));
    return count < 8 * sizeof a ? (ts_T)shifted : 0;
}

// for T in signed unsigned
TS_HELPER ts_T ts_gcd_T(ts_T a, ts_T b) {
    ts_U x = (ts_U)ts_absolute_T(a), y = (ts_U)ts_absolute_T(b);
    while (y != 0) {
        ts_U rest = x % y;
        x = y;
        y = rest;
    }
    return (ts_T)x;
}

// for T in signed unsigned
TS_HELPER ts_T ts_lcm_T(ts_T a, ts_T b) {
    ts_U quotient = ts_floor_divide_U((ts_U)ts_absolute_T(a), (ts_U)ts_gcd_T(a, b));
    return (ts_T)ts_multiply_U(quotient, (ts_U)ts_absolute_T(b));
}

// Sums neighbouring fields of 1, 2 and 4 bits, then all the bytes into the top one.
// for T in signed unsigned
TS_HELPER ts_u8 ts_bitwise_count_T(ts_T a) {
    const ts_W ones = ~(ts_W)0;
    ts_W x = (ts_U)ts_absolute_T(a);
    x -= (x >> 1) & (ones / 3);
    x = (x & (ones / 5)) + ((x >> 2) & (ones / 5));
    x = (x + (x >> 4)) & (ones / 17);
    return (ts_u8)((x * (ones / 255)) >> (8 * sizeof x - 8));
}

// The sign of a - b, which no common type could hold.
TS_HELPER ts_i64 ts_compare_i64_u64(ts_i64 a, ts_u64 b) {
    return ((a < 0) | ((ts_u64)a < b)) ? -1 : (ts_u64)a != b;
}

TS_HELPER ts_i64 ts_compare_u64_i64(ts_u64 a, ts_i64 b) { return -ts_compare_i64_u64(b, a); }

TS_HELPER ts_bool ts_add_overflows_i64(ts_i64 a, ts_i64 b) {
    ts_i64 sum = ts_add_i64(a, b);
    return ((a ^ sum) & (b ^ sum)) < 0;
}

TS_HELPER ts_bool ts_subtract_overflows_i64(ts_i64 a, ts_i64 b) {
    return ((a ^ b) & (a ^ ts_subtract_i64(a, b))) < 0;
}

TS_HELPER ts_bool ts_multiply_overflows_i64(ts_i64 a, ts_i64 b) {
#ifdef __CUDACC_RTC__
    return __mul64hi(a, b) != ts_multiply_i64(a, b) >> 63;
#else
    ts_i64 product;
    return __builtin_mul_overflow(a, b, &product);
#endif
}

TS_HELPER ts_bool ts_power_overflows_i64(ts_i64 base, ts_i64 exponent) {
    if (base >= -1 && base <= 1) return 0;
    ts_i64 result = 1;
    for (ts_i64 step = 0; step < exponent; step++) {  // returns within 64 steps
        if (ts_multiply_overflows_i64(result, base)) return 1;
        result *= base;
    }
    return 0;
}

TS_HELPER ts_bool ts_left_shift_overflows_i64(ts_i64 a, ts_i64 count) {
    return ts_right_shift_i64(ts_left_shift_i64(a, count), count) != a;
}

// Python's `a / b`, which is rounded once. Past 2^53 the conversions to floats would round too.
TS_HELPER ts_f64 ts_divide_exactly_i64(ts_i64 a, ts_i64 b) {
    ts_u64 rest = (ts_u64)ts_absolute_i64(a), divisor = (ts_u64)ts_absolute_i64(b);
    if (((rest | divisor) >> 53) == 0 || a == 0 || b == 0) return (ts_f64)a / (ts_f64)b;
    ts_u64 quotient = rest / divisor;
    ts_f64 scale = (a < 0) != (b < 0) ? -1 : 1;
    for (rest %= divisor; (quotient >> 55) == 0; scale /= 2) {
        rest *= 2;
        quotient = 2 * quotient + (rest >= divisor);
        if (rest >= divisor) rest -= divisor;
    }
    return (ts_f64)(quotient | (rest != 0)) * scale;
}
