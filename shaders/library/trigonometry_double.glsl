// trigonometry.glsl in double precision, for which GLSL has no built-ins. The methods are the same.

double reduce_angle(double x, out int quadrant) {
    quadrant = 0;
    if (x < 0.25lf * DOUBLE_PI) return x;
    int exponent;
    bool short_of;
    uvec2 significand = significand_of(x, exponent);
    uvec4 offset = quadrant_offset(significand, exponent, 6, quadrant, short_of);
    double units = to_double(offset.yx) + to_double(offset.wz) / 18446744073709551616.0lf;
    return with_minus(short_of, units * (DOUBLE_PI / 9223372036854775808.0lf));
}

double sin_near_zero(double r) {
    double z = r * r;
    double p = 1.5918095236696272e-10lf;
    p = p * z - 2.5051131372218632e-08lf;
    p = p * z + 2.7557316100283695e-06lf;
    p = p * z - 0.000198412698367542lf;
    p = p * z + 0.008333333333330946lf;
    p = p * z - 0.16666666666666666lf;
    return r + r * z * p;
}

double cos_near_zero(double r) {
    double z = r * r;
    double p = -1.1367973821512816e-11lf;
    p = p * z + 2.0875886316733245e-09lf;
    p = p * z - 2.755731556368349e-07lf;
    p = p * z + 2.4801587293685802e-05lf;
    p = p * z - 0.0013888888888880764lf;
    p = p * z + 0.04166666666666664lf;
    p = p * z - 0.5lf;
    return 1.0lf + z * p;
}

double sin_in_quadrant(double r, int quadrant) {
    double result = (quadrant & 1) == 0 ? sin_near_zero(r) : cos_near_zero(r);
    return (quadrant & 2) == 0 ? result : -result;
}

double periodic_result(double x, double result) {
    return is_finite(x) ? with_minus(has_minus(x) != (result < 0.0lf), result) : DOUBLE_NAN;
}

double sin_of(double x) {
    int quadrant;
    double r = reduce_angle(abs(x), quadrant);
    return periodic_result(x, sin_in_quadrant(r, quadrant));
}

double cos_of(double x) {
    int quadrant;
    double r = reduce_angle(abs(x), quadrant);
    return is_finite(x) ? sin_in_quadrant(r, quadrant + 1) : DOUBLE_NAN;
}

double tan_of(double x) {
    int quadrant;
    double r = reduce_angle(abs(x), quadrant);
    return periodic_result(x, sin_in_quadrant(r, quadrant) / sin_in_quadrant(r, quadrant + 1));
}

double angle_of(double x, double y) {
    int octant = int(y > 0.41421356lf * x) + int(y > 2.41421356lf * x);
    double t = (octant == 0 ? y : octant == 1 ? y - x : -x)
             / (octant == 0 ? x : octant == 1 ? y + x : y);
    double z = t * t;
    double p = -0.019174543572021332lf;
    p = p * z + 0.03922974453661223lf;
    p = p * z - 0.05085383488842831lf;
    p = p * z + 0.058581362519061465lf;
    p = p * z - 0.06664509989818045lf;
    p = p * z + 0.07692183087342026lf;
    p = p * z - 0.0909090457366906lf;
    p = p * z + 0.11111111015146714lf;
    p = p * z - 0.1428571428466518lf;
    p = p * z + 0.19999999999995513lf;
    p = p * z - 0.3333333333333333lf;
    return double(octant) * (0.25lf * DOUBLE_PI) + (t + t * z * p);
}

double other_side(double x) { return sqrt_of(fenced(1.0lf - x) * fenced(1.0lf + x)); }

double atan_of(double x) { return odd_result(x, angle_of(1.0lf, min(abs(x), 1e30lf))); }

double asin_of(double x) {
    return abs(x) > 1.0lf ? DOUBLE_NAN : odd_result(x, angle_of(other_side(x), abs(x)));
}

double acos_of(double x) {
    double angle = angle_of(abs(x), other_side(x));
    return is_nan(x) || abs(x) > 1.0lf ? DOUBLE_NAN : x < 0.0lf ? DOUBLE_PI - angle : angle;
}
