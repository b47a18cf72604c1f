/* The functions that a generated step may call. Each paragraph is one function, which may use those
 * above it, and is copied into policy.c only if something there names it. None may need a library. */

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

static float fraction(float x)
{
    float part;
    if (magnitude_bits(x) >= 0x4B000000u) return x - x; /* From 2^23 on, every float is whole. */
    part = x - (float)(int32_t)x;
    return part < 0.0f ? part + 1.0f : part;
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

/* The least of each row of `width` columns, or NaN if one of them is. */
static void least(float *out, const float *x, const column *columns, long rows, long width)
{
    long i;
    for (; rows--; columns += width) {
        float found = x[columns[0]];
        for (i = 1; i < width; i++) {
            const float next = x[columns[i]];
            if (!is_nan(found) && (is_nan(next) || next < found)) found = next;
        }
        *out++ = found;
    }
}

static void cross(float *out, const float *a, const float *b)
{
    out[0] = a[1] * b[2] - a[2] * b[1];
    out[1] = a[2] * b[0] - a[0] * b[2];
    out[2] = a[0] * b[1] - a[1] * b[0];
}

/* A vector given in the outer frame, in the frame of a scalar-first quaternion. */
static void unrotate(float *out, const float *quat, const float *vector)
{
    float twice[3];
    int i;
    cross(twice, vector, quat + 1);
    for (i = 0; i < 3; i++) twice[i] *= 2.0f;
    cross(out, twice, quat + 1);
    for (i = 0; i < 3; i++) out[i] += vector[i] + quat[0] * twice[i];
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

/* The sums are in integers. The inputs are first scaled into `whole` so that the largest is `top`,
 * which is as fine as this layer's weights allow without an overflow. */
static void dense_int8(float *out, const float *x, const int8_t *levels, const float *scale,
                       const float *bias, long inputs, long outputs, float top, int32_t *whole)
{
    const int32_t *const end = whole + inputs, *const fours = end - inputs % 4, *in;
    union { uint32_t bits; float value; } largest;
    float gain, unit;
    long i;
    largest.value = 1e-20f;
    for (i = 0; i < inputs; i++)
        if (magnitude_bits(x[i]) > largest.bits) largest.bits = magnitude_bits(x[i]);
    if (largest.bits >= 0x7F800000u) {
        largest.bits = 0x7FC00000u; /* NaN */
        while (outputs--) *out++ = largest.value;
        return;
    }
    gain = top / largest.value;
    unit = largest.value / top;
    for (i = 0; i < inputs; i++) whole[i] = (int32_t)(x[i] * gain + (x[i] < 0.0f ? -0.5f : 0.5f));
    while (outputs--) {
        int32_t sum = 0;
        for (in = whole; in != fours; in += 4, levels += 4)
            sum += in[0] * levels[0] + in[1] * levels[1] + in[2] * levels[2] + in[3] * levels[3];
        while (in != end) sum += *in++ * *levels++;
        *out++ = (float)sum * unit * *scale++ + *bias++;
    }
}

/* Pictures are rows from the top, with a pixel's channels together. `weight` is (rows, columns,
 * depth, outputs). What would lie outside the picture is zero. */
static void convolve(float *out, const float *x, const float *weight, const float *bias,
                     long height, long width, long depth, long rows, long columns, long outputs,
                     long stride)
{
    const long above = (rows - 1) / 2, before = (columns - 1) / 2;
    long top, left, row, i, k;
    for (top = -above; top + rows <= height + above; top += stride)
        for (left = -before; left + columns <= width + before; left += stride, out += outputs) {
            const long first = (left < 0 ? -left : 0) * depth;
            const long end = (left + columns > width ? width - left : columns) * depth;
            copy(out, bias, outputs);
            for (row = top < 0 ? -top : 0; row < rows && top + row < height; row++)
                for (i = first; i < end; i++) {
                    const float pixel = x[((top + row) * width + left) * depth + i];
                    const float *const own = weight + (row * columns * depth + i) * outputs;
                    for (k = 0; k < outputs; k++) out[k] += pixel * own[k];
                }
        }
}

/* exp(-x) for an x of 0 or more, as 2^-k exp(r) for a small r. Below 2^-30 it is 0. */
static float decay(float x)
{
    float r, e;
    int32_t k;
    if (is_nan(x)) return x;
    if (x > 20.7f) return 0.0f;
    k = (int32_t)(x * 1.44269504f + 0.5f);
    r = (float)k * 0.693147181f - x;
    e = 1.0f / 120 + r * (1.0f / 720 + r * (1.0f / 5040));
    e = 1.0f + r + r * r * (0.5f + r * (1.0f / 6 + r * (1.0f / 24 + r * e)));
    return e / (float)((int32_t)1 << k);
}

static float elu(float x)
{
    return is_nan(x) || x > 0.0f ? x : decay(-x) - 1.0f;
}

static float sigmoid(float x)
{
    const float e = decay(x < 0.0f ? -x : x);
    return (x < 0.0f ? e : 1.0f) / (1.0f + e);
}

/* max(x, 0) + log(1 + e) for e = exp(-|x|), where that logarithm is 2 atanh(e / (2 + e)). */
static float softplus(float x)
{
    const float e = decay(x < 0.0f ? -x : x), z = e / (2.0f + e);
    float series = 0.0f;
    int k;
    for (k = 13; k > 0; k -= 2) series = series * z * z + 1.0f / (float)k;
    return (x < 0.0f ? 0.0f : x) + 2.0f * z * series;
}

/* Abramowitz and Stegun, 7.1.26. */
static float error_function(float x)
{
    const float size = clipped(x < 0.0f ? -x : x, 0.0f, 9.0f), t = 1.0f / (1.0f + 0.3275911f * size);
    float y = 1.421413741f + t * (-1.453152027f + t * 1.061405429f);
    y = 1.0f - t * (0.254829592f + t * (-0.284496736f + t * y)) * decay(size * size);
    return x < 0.0f ? -y : y;
}

/* Of the magnitude, by Newton's method from half the exponent. */
static float square_root(float x)
{
    union { uint32_t bits; float value; } size, root;
    int i;
    size.bits = magnitude_bits(x);
    if (!size.bits || size.bits >= 0x7F800000u) return size.value;
    root.bits = (size.bits >> 1) + 0x1FC00000u;
    for (i = 0; i < 3; i++) root.value = 0.5f * (root.value + size.value / root.value);
    return root.value;
}

/* Every channel's expected x under a softmax of its pixels, then every y, then every peak. */
static void keypoints(float *out, const float *x, long height, long width, long depth)
{
    long channel, row, i;
    for (channel = 0; channel < depth; channel++, x++) {
        float peak = x[0], total = 0.0f, right = 0.0f, up = 0.0f;
        for (i = 1; i < height * width; i++)
            if (!is_nan(peak) && (is_nan(x[i * depth]) || x[i * depth] > peak)) peak = x[i * depth];
        for (row = 0; row < height; row++) { /* Summing row by row loses less to rounding. */
            float line = 0.0f, moment = 0.0f;
            for (i = 0; i < width; i++) {
                const float share = decay(peak - x[(row * width + i) * depth]);
                line += share;
                moment += share * (float)(2 * i + 1 - width);
            }
            total += line;
            right += moment;
            up += line * (float)(height - 2 * row - 1);
        }
        out[channel] = right / (total * (float)width);
        out[depth + channel] = up / (total * (float)height);
        out[2 * depth + channel] = peak;
    }
}
