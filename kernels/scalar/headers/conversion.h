// Bit patterns, float16 and casts between floats and integers. All of it is free of branches.

// for T in real
TS_HELPER ts_U ts_bits_T(ts_T x) {
    union { ts_T value; ts_U bits; } both;
    both.value = x;
    return both.bits;
}

// for T in real
TS_HELPER ts_T ts_from_bits_T(ts_U bits) {
    union { ts_T value; ts_U bits; } both;
    both.bits = bits;
    return both.value;
}

// for T in real
TS_HELPER ts_T ts_infinity_T(void) { return (ts_T)ts_from_bits_f32(0x7f800000u); }

// for T in real
TS_HELPER ts_T ts_nan_T(void) { return (ts_T)ts_from_bits_f32(0x7fc00000u); }

// A subnormal float16 is its fraction times 2^-24. No step makes a subnormal float, which is slow.
TS_HELPER ts_f16 ts_unpack_f16(ts_u16 half) {
    ts_i32 magnitude = half & 0x7fff;
    ts_u32 normal = ((ts_u32)magnitude << 13) + (magnitude >= 0x7c00 ? 224u << 23 : 112u << 23);
    ts_u32 subnormal = ts_bits_f32((ts_f32)magnitude * 0x1p-24f);
    return ts_from_bits_f32((magnitude < 0x400 ? subnormal : normal) | (ts_u32)(half >> 15) << 31);
}

// The value is already a float16. Adding 0.5 leaves the fraction of a subnormal in the low bits.
TS_HELPER ts_u16 ts_pack_f16(ts_f16 x) {
    ts_u32 magnitude = ts_bits_f32(x) & 0x7fffffffu;
    ts_u32 normal = (magnitude >> 13) - (magnitude >= 0x7f800000u ? 224u << 10 : 112u << 10);
    ts_u32 subnormal = ts_bits_f32(ts_from_bits_f32(magnitude) + 0.5f) & 0x3ffu;
    return (ts_u16)((magnitude < 113u << 23 ? subnormal : normal) | ts_bits_f32(x) >> 31 << 15);
}

// Adding a power of two whose last place is that of the float16 makes the hardware round there.
// for T in real
TS_HELPER ts_f16 ts_T_to_f16(ts_T x) {
    ts_T magnitude = ts_fabs_T(x);
    ts_T binade = ts_from_bits_T(ts_bits_T(x) & ts_bits_T(ts_infinity_T()));
    binade = binade > (ts_T)0x1p-14 ? binade : (ts_T)0x1p-14;
    ts_T shifter = binade * (ts_T)(sizeof x == 4 ? 0x1p13 : 0x1p42);
    ts_T rounded = (magnitude + shifter) - shifter;
    return (ts_f16)ts_copysign_T(magnitude >= 65520 ? ts_infinity_T() : rounded, x);
}

// C leaves a value out of range undefined. Here it gives the least integer, as on x86.
// for T in real
TS_HELPER ts_i32 ts_T_to_i32(ts_T x) {
    return (ts_i32)(ts_fabs_T(x) < (ts_T)0x1p31 ? x : (ts_T)-0x1p31);
}

// for T in real
TS_HELPER ts_i64 ts_T_to_i64(ts_T x) {
    return (ts_i64)(ts_fabs_T(x) < (ts_T)0x1p63 ? x : (ts_T)-0x1p63);
}

// for T in real
// for F in i8 i16 u8 u16
TS_HELPER ts_F ts_T_to_F(ts_T x) { return (ts_F)ts_T_to_i32(x); }

// for T in real
TS_HELPER ts_u32 ts_T_to_u32(ts_T x) {
    ts_T wrapped = x >= (ts_T)0x1p31 ? ts_trunc_T(x) - (ts_T)0x1p32 : x;
    return (ts_u32)ts_T_to_i32(wrapped);
}

// for T in real
TS_HELPER ts_u64 ts_T_to_u64(ts_T x) {
    return (ts_u64)ts_T_to_i64(x >= (ts_T)0x1p63 ? x - (ts_T)0x1p64 : x);
}

// x86 has no vector instruction for this before AVX-512, and one scalar step would keep a whole
// loop scalar. Each half is planted in the fraction of a float64; only their sum rounds.
TS_HELPER ts_f64 ts_i64_to_f64(ts_i64 x) {
#if defined(__x86_64__) && !defined(__AVX512DQ__) && !defined(__CUDACC__)
    ts_f64 high = ts_from_bits_f64(((ts_u64)x >> 32) ^ ts_bits_f64(0x1p84 + 0x1p63));
    ts_f64 low = ts_from_bits_f64(((ts_u64)x & 0xffffffffu) | ts_bits_f64(0x1p52));
    return (high - (0x1p84 + 0x1p63 + 0x1p52)) + low;
#else
    return (ts_f64)x;
#endif
}

// To avoid rounding twice, the bits that a float64 would lose are first gathered into one.
TS_HELPER ts_f32 ts_i64_to_f32(ts_i64 x) {
#if defined(__x86_64__) && !defined(__AVX512DQ__) && !defined(__CUDACC__)
    ts_i64 gathered = (x | ((x & 0x7ff) + 0x7ff)) & ~0x7ffLL;
    return (ts_f32)ts_i64_to_f64(((ts_u64)x + (1ULL << 53)) >> 54 ? gathered : x);
#else
    return (ts_f32)x;
#endif
}
