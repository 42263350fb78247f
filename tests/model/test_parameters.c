#include <float.h>

#include "model/weights/parameters.h"
#include "tests/support/support.h"

static void one_bad_value_is_found_wherever_it_lies(void **state) {
    (void)state;
    enum { MOST = 100 };
    const float bad[] = {NAN, INFINITY, -INFINITY};
    for (int count = 0; count < MOST; count++) {
        float values[MOST];
        for (int i = 0; i < MOST; i++) values[i] = i < count ? -FLT_MAX : NAN;
        assert_true(all_finite(values, count));
        for (int i = 0; i < count; i++) {
            values[i] = bad[i % COUNT(bad)];
            assert_false(all_finite(values, count));
            values[i] = 0;
        }
    }
}

static void every_thread_reports_its_share(void **state) {
    (void)state;
    enum { MANY = (1 << 20) + 5 };
    float *values = NEW(float, MANY);
    assert_true(all_finite(values, MANY));
    for (int i = MANY - 1; i >= 0; i -= 50021) {
        values[i] = NAN;
        assert_false(all_finite(values, MANY));
        values[i] = 0;
    }
    free(values);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(one_bad_value_is_found_wherever_it_lies),
                                       cmocka_unit_test(every_thread_reports_its_share)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
