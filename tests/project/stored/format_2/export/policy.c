/* A whole control step, written by realgap. policy.h says how to call it. */
#include "policy.h"

#include <stdint.h>

typedef uint16_t column;

/* By its bits, since -ffast-math removes the usual test. */
static uint32_t magnitude_bits(float x)
{
    union { float value; uint32_t bits; } number;
    number.value = x;
    return number.bits & 0x7FFFFFFFu;
}

static int is_nan(float x)
{
    return magnitude_bits(x) > 0x7F800000u;
}

static float clipped(float x, float low, float high)
{
    if (is_nan(x)) return x;
    if (x < low) x = low;
    return x > high ? high : x;
}

/* tanh x = e / (e + 2), where e = exp(2x) - 1 = 2^k (exp(r) - 1) + 2^k - 1 for a small r. */
static float hyperbolic_tangent(float x)
{
    float r, e, power;
    int32_t k;
    if (is_nan(x)) return x;
    r = x < 0.0f ? -x : x;
    r = r > 10.0f ? 20.0f : r + r;
    k = (int32_t)(r * 1.44269504f + 0.5f);
    r -= (float)k * 0.693147181f;
    e = 1.0f / 120 + r * (1.0f / 720 + r * (1.0f / 5040));
    e = r + r * r * (0.5f + r * (1.0f / 6 + r * (1.0f / 24 + r * e)));
    power = (float)((int32_t)1 << k);
    e = power * e + (power - 1.0f);
    return (x < 0.0f ? -e : e) / (e + 2.0f);
}

/* The sine of x plus `quarters` right angles. Whole turns are dropped in integers, by multiplying
 * with the right 64 bits of 1 / 2 pi, so a joint that has spun for days loses no accuracy. */
static float sine(float x, uint32_t quarters)
{
    static const uint32_t per_radian[8] = {
        0, 0, 0x28BE60DBu, 0x9391054Au, 0x7F09D5F4u, 0x7D4D3770u, 0x36D8A566u, 0x4F10E410u
    };
    const uint32_t bits = magnitude_bits(x), exponent = bits >> 23, eighth = 0x20000000u;
    uint32_t turn = 0; /* 2^32 is a whole one */
    float r, r2, y;
    if (exponent == 255) return x - x;
    if (exponent >= 86) {
        const uint32_t *word = per_radian + (exponent - 86) / 32, shift = (exponent - 86) % 32;
        const uint32_t digits = (bits & 0x7FFFFFu) | 0x800000u;
        const uint32_t high = word[0] << shift | word[1] >> 1 >> (31 - shift);
        const uint32_t low = word[1] << shift | word[2] >> 1 >> (31 - shift);
        turn = digits * high + (uint32_t)((uint64_t)digits * low >> 32);
    }
    turn = (x < 0.0f ? 0u - turn : turn) + (quarters << 30) + eighth;
    r = (float)((int32_t)(turn & 0x3FFFFFFFu) - (int32_t)eighth) * 1.46291808e-9f;
    r2 = r * r;
    if (turn >> 30 & 1)
        y = 1.0f - r2 * (0.5f - r2 * (1.0f / 24 - r2 * (1.0f / 720 - r2 * (1.0f / 40320))));
    else
        y = r - r * r2 * (1.0f / 6 - r2 * (1.0f / 120 - r2 * (1.0f / 5040 - r2 * (1.0f / 362880))));
    return turn >> 31 ? -y : y;
}

static void copy(float *out, const float *x, long size)
{
    while (size--) *out++ = *x++;
}

/* `weight` has one row an output, so that flash is read in order. */
static void dense(float *out, const float *x, const float *weight, const float *bias, long inputs,
                  long outputs)
{
    const float *const end = x + inputs, *const fours = end - inputs % 4, *in;
    while (outputs--) {
        float a = 0.0f, b = 0.0f, c = 0.0f, d = 0.0f;
        for (in = x; in != fours; in += 4, weight += 4) {
            a += in[0] * weight[0];
            b += in[1] * weight[1];
            c += in[2] * weight[2];
            d += in[3] * weight[3];
        }
        while (in != end) a += *in++ * *weight++;
        *out++ = (a + b) + (c + d) + *bias++;
    }
}

static const float table0[5] = {
    -1.9098526f, -0.2869471f, -0.23029721f, -0.06996254f, -0.00019200175f
};

static const float table1[1] = {
    0.0f
};

static const float table2[1] = {
    3.0f
};

static const float table3[1] = {
    -0.8f
};

static const float table4[12] = {
    1.9786854f, 1.2497592f, 0.23896353f, 1.3758444f, 1.4840689f, 1.484069f,
    2.1272435f, 2.145106f, 2.177737f, 14.076998f, 7.79378f, 2.9618802f
};

static const float table5[12] = {
    0.024495015f, -0.403775f, 0.08285364f, 0.03331899f, 0.08209677f, 0.082096756f,
    -0.00574759f, -0.0024037606f, -0.0026433947f, -0.060371723f, 0.013060934f, 0.0057814512f
};

static const float table6[48] = {
    -0.017146043f, -0.16514297f, -0.24471335f, -0.73983467f, -0.16116726f, 0.031491183f,
    0.3102751f, -0.08078473f, -0.012354909f, -0.17413193f, -0.41953185f, 0.12446094f,
    -0.08682996f, 0.09800773f, -0.5041789f, -0.08688478f, -0.15644157f, 0.57140934f,
    0.11101625f, 0.15146697f, 0.20814507f, -0.082768254f, 0.5184186f, -0.16472644f,
    0.2730965f, 0.39649916f, -0.19669573f, -0.27312618f, -0.0069843153f, -0.4485933f,
    -0.16719665f, -0.41739076f, -0.00059191673f, 0.05767239f, 0.42395046f, 0.18339787f,
    -0.103504516f, 0.09365183f, 0.1301268f, -0.1951559f, 0.38782397f, 0.36825514f,
    -0.25025362f, 0.10268633f, 0.09801102f, 0.4868464f, -0.010898302f, 0.60422325f
};

static const float table7[4] = {
    -0.0035534224f, -0.013710796f, 0.014514327f, 0.019009527f
};

static const float table8[4] = {
    0.015410793f, 0.029100092f, 0.008582708f, -0.02688424f
};

static const float table9[1] = {
    -0.014071459f
};

void policy_step(const float *readings, const float *goal, float *memory, float *command)
{
    float v[45]; /* Each value lives here until its last use. */
    long i;
    (void)readings, (void)goal, (void)i;
    copy(v, readings, 1); /* select3 */
    copy(v + 1, memory, 1); /* select4 */
    for (i = 0; i < 1; i++) v[2 + i] = v[1] * 0.0f + 50.0f; /* affine5 */
    copy(v + 1, memory, 1); /* select6 */
    copy(v + 3, v + 2, 1); /* concat7 */
    copy(v + 2, memory + 1, 1); /* select8 */
    copy(v + 4, v, 1); /* concat9 */
    for (i = 0; i < 1; i++) v[5 + i] = v[2] * -1.0f + 0.0f; /* affine10 */
    for (i = 0; i < 1; i++) v[2 + i] = v[0] + v[5]; /* add11 */
    for (i = 0; i < 1; i++) v[5 + i] = v[1] * v[2]; /* multiply12 */
    copy(v + 1, v, 1); /* position */
    copy(v, v + 5, 1); /* velocity */
    for (i = 0; i < 1; i++) v[2 + i] = v[1] * 1.0f + 3.374072e-05f; /* affine15 */
    copy(v + 1, v + 2, 1); /* select16 */
    for (i = 0; i < 1; i++) v[5 + i] = sine(v[1], 0); /* sin17 */
    for (i = 0; i < 1; i++) v[6 + i] = sine(v[1], 1); /* cos18 */
    copy(v + 7, v + 5, 1); /* concat19 */
    copy(v + 8, v + 6, 1);
    copy(v + 9, v + 7, 2); /* concat20 */
    copy(v + 11, v, 1);
    copy(v + 5, memory + 2, 3); /* select21 */
    copy(v + 12, v + 5, 2); /* select22 */
    for (i = 0; i < 1; i++) v[1 + i] = v[2] * 1.0f + -3.1415927f; /* affine24 */
    for (i = 0; i < 1; i++) v[8 + i] = sine(v[1], 0); /* sin25 */
    copy(v + 14, memory, 1); /* select26 */
    for (i = 0; i < 1; i++) v[15 + i] = v[14] * 0.0f + 50.0f; /* affine27 */
    copy(v + 14, memory + 5, 1); /* select28 */
    copy(v + 16, v + 15, 1); /* concat29 */
    copy(v + 15, memory + 6, 1); /* select30 */
    copy(v + 17, v + 2, 1); /* concat31 */
    for (i = 0; i < 1; i++) v[18 + i] = v[15] * -1.0f + 0.0f; /* affine32 */
    for (i = 0; i < 1; i++) v[15 + i] = v[2] + v[18]; /* add33 */
    for (i = 0; i < 1; i++) v[2 + i] = v[14] * v[15]; /* multiply34 */
    for (i = 0; i < 1; i++) v[14 + i] = v[8] * 4.0f + 0.0f; /* affine35 */
    for (i = 0; i < 1; i++) v[15 + i] = hyperbolic_tangent(v[14]); /* tanh36 */
    for (i = 0; i < 1; i++) v[14 + i] = v[0] * 0.5f + 0.0f; /* affine37 */
    for (i = 0; i < 1; i++) v[18 + i] = hyperbolic_tangent(v[14]); /* tanh38 */
    for (i = 0; i < 1; i++) v[14 + i] = v[2] * 0.5f + 0.0f; /* affine39 */
    for (i = 0; i < 1; i++) v[2 + i] = hyperbolic_tangent(v[14]); /* tanh40 */
    copy(v + 14, memory + 7, 1); /* select41 */
    for (i = 0; i < 1; i++) v[19 + i] = v[14] * 0.9375f + 0.0f; /* affine42 */
    copy(v + 20, v + 8, 1); /* concat45 */
    copy(v + 21, v, 1);
    copy(v + 22, v + 5, 3);
    copy(v + 25, v + 20, 5); /* balance */
    dense(v, v + 25, table0, table1, 5, 1); /* dense47 */
    for (i = 0; i < 1; i++) v[8 + i] = sine(v[1], 1); /* cos48 */
    dense(v + 1, v + 8, table2, table3, 1, 1); /* dense49 */
    for (i = 0; i < 1; i++) v[8 + i] = clipped(v[1], 0.0f, 1.0f); /* clip50 */
    for (i = 0; i < 1; i++) v[1 + i] = v[0] * 0.2f + 0.0f; /* affine51 */
    for (i = 0; i < 1; i++) v[20 + i] = hyperbolic_tangent(v[1]); /* tanh52 */
    for (i = 0; i < 1; i++) v[1 + i] = v[0] * 1.0f + 0.0f; /* affine53 */
    for (i = 0; i < 1; i++) v[i] = hyperbolic_tangent(v[1]); /* tanh54 */
    for (i = 0; i < 1; i++) v[1 + i] = v[8] * v[20]; /* multiply55 */
    for (i = 0; i < 1; i++) v[20 + i] = v[8] * v[0]; /* multiply56 */
    copy(v + 21, v + 9, 3); /* observation */
    copy(v + 24, v + 15, 1);
    copy(v + 25, v + 18, 1);
    copy(v + 26, v + 2, 1);
    copy(v + 27, v + 5, 3);
    copy(v + 30, v + 14, 1);
    copy(v + 31, v + 1, 1);
    copy(v + 32, v + 20, 1);
    for (i = 0; i < 12; i++) v[33 + i] = v[21 + i] * table4[i] + table5[i]; /* scaled */
    for (i = 0; i < 12; i++) v[20 + i] = clipped(v[33 + i], -6.0f, 6.0f); /* normalised */
    dense(v + 5, v + 20, table6, table7, 12, 4); /* action_sum0 */
    for (i = 0; i < 4; i++) v[20 + i] = hyperbolic_tangent(v[5 + i]); /* action_layer0 */
    dense(v, v + 20, table8, table9, 4, 1); /* action */
    for (i = 0; i < 1; i++) v[1 + i] = is_nan(v[0]) ? 0.0f : v[0]; /* number */
    for (i = 0; i < 1; i++) v[i] = clipped(v[1], -1.0f, 1.0f); /* applied */
    copy(v + 5, v, 1); /* concat23 */
    copy(v + 6, v + 12, 2);
    for (i = 0; i < 1; i++) v[1 + i] = v[0] * 0.0625f + 0.0f; /* affine43 */
    for (i = 0; i < 1; i++) v[2 + i] = v[19] + v[1]; /* add44 */
    for (i = 0; i < 1; i++) v[1 + i] = v[0] * 3.0f + 0.0f; /* affine57 */
    copy(v + 8, v + 3, 1); /* kept */
    copy(v + 9, v + 4, 1);
    copy(v + 10, v + 5, 3);
    copy(v + 13, v + 16, 1);
    copy(v + 14, v + 17, 1);
    copy(v + 15, v + 2, 1);
    for (i = 0; i < 8; i++) v[16 + i] = is_nan(v[8 + i]) ? 0.0f : v[8 + i]; /* next_memory */
    for (i = 0; i < 1; i++) v[i] = clipped(v[1], -3.0f, 3.0f); /* command */
    copy(command, v, 1);
    copy(memory, v + 16, 8);
}

#ifndef POLICY_NO_SELF_TEST
static const float test_readings[3] = {
    0.035327267f, 0.022922413f, -0.005573706f
};

static const float test_memory[32] = {
    0.0f, 0.0f, 0.0f, 0.0f, 0.0f, 0.0f,
    0.0f, 0.0f, 50.0f, 0.025821252f, -0.012096506f, -0.012115992f,
    -0.012394478f, 50.0f, 0.025854992f, -0.005716049f, 50.0f, -0.0070287064f,
    -0.012939919f, -0.014519217f, -0.013062078f, 50.0f, -0.0069949655f, -0.013502422f,
    50.0f, -0.0068632215f, -0.013245223f, -0.013136507f, -0.014303279f, 50.0f,
    -0.0068294806f, -0.013647516f
};

static const float test_command[4] = {
    -0.042260222f, -0.034669295f, -0.044476762f, 0.0f
};

static const float test_next_memory[32] = {
    50.0f, 0.035327267f, -0.014086741f, 0.0f, 0.0f, 50.0f,
    0.035361007f, -0.0008804213f, 50.0f, 0.022922413f, -0.011556432f, -0.012096506f,
    -0.012115992f, 50.0f, 0.022956153f, -0.006081073f, 50.0f, -0.005573706f,
    -0.014825588f, -0.012939919f, -0.014519217f, 50.0f, -0.005539965f, -0.0135851195f,
    50.0f, 0.0f, 0.0f, -0.013245223f, -0.013136507f, 50.0f,
    0.0f, -0.012794547f
};

static const float test_tolerance[1] = {
    0.0006f
};

static int differs(float found, float wanted, float tolerance)
{
    if (is_nan(found) || is_nan(wanted)) return is_nan(found) != is_nan(wanted);
    return !(found - wanted <= tolerance && wanted - found <= tolerance);
}

int policy_self_test(void)
{
    float readings[POLICY_READINGS], memory[POLICY_MEMORY_SIZE], command[POLICY_COMMANDS];
    union { uint32_t bits; float value; } lost;
    int test;
    long i;
    lost.bits = 0x7FC00000u;
    for (test = 0; test <= 3; test++) {
        for (i = 0; i < POLICY_READINGS; i++)
            readings[i] = test < 3 ? test_readings[test * POLICY_READINGS + i] : lost.value;
        for (i = 0; i < POLICY_MEMORY_SIZE; i++)
            memory[i] = test_memory[test * POLICY_MEMORY_SIZE + i];
        policy_step(readings, 0, memory, command);
        for (i = 0; i < POLICY_COMMANDS; i++)
            if (differs(command[i], test_command[test * POLICY_COMMANDS + i], test_tolerance[i]))
                return test + 1;
        for (i = 0; i < POLICY_MEMORY_SIZE; i++) {
            const float wanted = test_next_memory[test * POLICY_MEMORY_SIZE + i];
            if (differs(memory[i], wanted, 1e-04f * (1.0f + (wanted < 0.0f ? -wanted : wanted))))
                return test + 1;
        }
    }
    return 0;
}
#endif
