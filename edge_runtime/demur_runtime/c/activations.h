/* Activations. */

KERNEL float logistic(float x)
{
    return 1.0f / (1.0f + exponential(-x));
}

/* Formula 26.2.17 of Abramowitz and Stegun. */
KERNEL float normal_cdf(float x)
{
    const float t = 1.0f / multiply_add(0.2316419f, larger(x, -x), 1.0f);
    float series = multiply_add(t, 1.330274429f, -1.821255978f);
    series = multiply_add(t, series, 1.781477937f);
    series = multiply_add(t, series, -0.356563782f);
    series = multiply_add(t, series, 0.31938153f);
    const float tail = t * series * exponential(-0.5f * x * x);
    return x < 0.0f ? 0.39894228f * tail : multiply_add(-0.39894228f, tail, 1.0f);
}

KERNEL float activate_relu(float x)
{
    return larger(x, 0.0f);
}

KERNEL float activate_relu6(float x)
{
    return smaller(larger(x, 0.0f), 6.0f);
}

KERNEL float activate_leaky_relu(float x, float slope)
{
    return x < 0.0f ? slope * x : x;
}

KERNEL float activate_tanh(float x)
{
    const float power = exponential(2.0f * smaller(x, 20.0f));
    return (power - 1.0f) / (power + 1.0f);
}

KERNEL float activate_sigmoid(float x)
{
    return logistic(x);
}

KERNEL float activate_gelu(float x)
{
    return x * normal_cdf(x);
}

KERNEL float activate_gelu_tanh(float x)
{
    return x * logistic(1.59576912f * x * multiply_add(0.044715f, x * x, 1.0f));
}

KERNEL float activate_swish(float x)
{
    return x * logistic(x);
}

KERNEL float activate_hard_swish(float x)
{
    return x * activate_relu6(x + 3.0f) / 6.0f;
}
