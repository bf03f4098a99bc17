def halve(value):
    import math

    return math.ldexp(value, -1)
